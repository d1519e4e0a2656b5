//! The machines of a `CloudEphemeral` group: one group of instances for each zone.

use super::{require_choice, syntax::*, unsupported};
use crate::{
    kinds::{
        group::{Allocation, Goal, Group, hash},
        node_group::definition::{Cloud, NodeGroup, Standby},
    },
    kubernetes::{NodeCall, NodeVerb},
    limits::MEMBERS,
    load::{Settings, value::whole_number},
    prelude::*,
    provider::{self, Dialect, ProviderRole, RETRY, SpecForm},
    rollout::RolloutSettings,
    steps::{Gate, Pass, REQUEST_TIMEOUT},
};

pub const SETTINGS: [&str; 7] = [
    "zones",
    "own_node",
    "ready_for",
    "join_timeout",
    "preemptible_age",
    "standby_namespace",
    "standby_image",
];

const ONLY_ZONE: &str = "default";
const READY_FOR: Period = Period::seconds(300);
const JOIN_TIMEOUT: Period = Period::seconds(1200);
const PREEMPTIBLE_AGE: Period = Period::seconds(20 * 3600);
const POLL_INTERVAL: Period = Period::seconds(1);
const LIST_INTERVAL: Period = Period::seconds(10);
const CHAOS_MINUTES: u32 = 6 * 60;
const STANDBY_RATE: u32 = 50;
const STANDBY_NAMESPACE: &str = "rollbook-standby";
const STANDBY_IMAGE: &str = "registry.k8s.io/pause:3.10";
const MAX_PARALLEL: usize = 16;

pub struct CloudLoader<'a> {
    pub spec: &'a ManifestSpec,
    pub name: &'a Text,
    pub rollout_id: Option<&'a str>,
    pub settings: &'a Settings,
}

impl CloudLoader<'_> {
    pub fn load(&self, library: &mut Library, place: Place, group: &NodeGroup) -> Result<Cloud, Problem> {
        let Self { spec, settings, .. } = self;
        let missing = || spec.node_type.span.problem("a CloudEphemeral group needs `cloudInstances`");
        let written = spec.cloud_instances.as_ref().ok_or_else(missing)?;
        unsupported("priority", &written.priority, "set it in the cluster autoscaler")?;
        let (min, max) = (number(&written.min_per_zone)?, number(&written.max_per_zone)?);
        if min > max {
            let problem = written.min_per_zone.span.problem("`minPerZone` is above `maxPerZone`");
            return Err(problem.suggest("lower it, or raise the other"));
        }
        let surge = optional(&written.max_surge_per_zone, number)?.unwrap_or(1);
        let unavailable = optional(&written.max_unavailable_per_zone, number)?.unwrap_or(0);
        if surge + unavailable == 0
            && let Some(text) = &written.max_surge_per_zone
        {
            let problem =
                text.span.problem("with no surge and none unavailable, no machine could be replaced");
            return Err(problem.suggest("set `maxUnavailablePerZone: 1`"));
        }

        let reference = written.class_reference.as_ref();
        let class = reference.map(|it| format!("{}/{}", it.kind, it.name));
        let class_name = reference.map_or(self.name, |it| &it.name);
        let provider = provider::by_name(library, place, class_name, ProviderRole::Instances)?;
        if provider.capabilities().spec == SpecForm::Ec2Launch {
            let problem = class_name.span.problem("`ec2` cannot make a machine from an instance class");
            return Err(problem.suggest("bind the class to a provider with `commands`"));
        }
        let label = Text { value: class.clone().unwrap_or_default(), span: class_name.span };
        let resource = library.resource(&label);
        let class_spec: Option<Value> =
            optional(&resource, |it| it.get("spec").map_or(Ok(json!({})), |it| it.read()))?;
        let rollout_id = self.rollout_id.unwrap_or_default();
        let hash = hash(&json!([class_spec.clone().unwrap_or_else(|| json!(class)), rollout_id]));

        let (zones, known) = self.zones(written)?;
        let drain = drain(group).map_err(|error| written.span.problem(error))?;
        let health = self.health(place, group)?;
        let machines = known.into_iter().map(|zone| {
            // A node group's name has no dot, so no two pairs give one name.
            let name = format!("{}.{zone}", group.name);
            let (min, max) = if zones.contains(&zone) { (min, max) } else { (0, 0) };
            let mut spec =
                json!({"nodeGroup": group.name, "zone": zone, "class": class, "classSpec": class_spec});
            group.node_settings.iter().for_each(|(field, value)| spec[field] = value.clone());
            let rollout = RolloutSettings::with_max_unavailable(name.clone(), unavailable);
            let machines = Group {
                steps_cache: Default::default(),
                name,
                goal: Goal { allocation: Allocation::Size(min), spec, flavor: None, hash: hash.clone() },
                max_size: Some(max),
                provider: provider.clone(),
                dialect: Dialect::Rollbook,
                drain: drain.clone(),
                skip_drain: false,
                health: Some(health.clone()),
                max_surge: Count::Number(surge),
                max_parallel: MAX_PARALLEL,
                own_host: settings.text("own_node"),
                every: Some(LIST_INTERVAL),
                plugins: Vec::new(),
                rollout: RolloutSettings { windows: group.windows.clone(), ..rollout },
            };
            (zone, machines)
        });
        let is_preemptible = class_spec.as_ref().is_some_and(|spec| spec["preemptible"] == true);
        let age = settings.period(place, "preemptible_age", PREEMPTIBLE_AGE);
        Ok(Cloud {
            machines: machines.collect(),
            class,
            zones,
            min_per_zone: min,
            max_per_zone: max,
            rollout_id: rollout_id.to_owned(),
            standby: self.standby(place, written)?,
            chaos_minutes: optional(&spec.chaos, |chaos| chaos_minutes(place, chaos))?.flatten(),
            preemptible_age: is_preemptible.then_some(age?),
        })
    }

    /// Returns the zones that the group uses, and all the known zones.
    fn zones(&self, written: &CloudInstances) -> Result<(Vec<String>, BTreeSet<String>), Problem> {
        let given = self.settings.get("zones");
        let known: Vec<&str> = given.iter().flat_map(|text| text.split(',')).map(str::trim).collect();
        let own = written.zones.iter().flatten();
        let names = own.clone().map(|zone| (&**zone, zone.span));
        for (zone, span) in
            names.chain(given.iter().flat_map(|text| known.iter().map(|zone| (*zone, text.span))))
        {
            if zone.is_empty() || !zone.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
                let problem = span.problem(format!("`{zone}` cannot be the name of a zone"));
                return Err(problem.suggest("use letters, digits, `-`, `_` and `.`"));
            }
        }
        let check = |zone: &Text| {
            if known.is_empty() { Ok(zone.to_string()) } else { require_choice(zone, "zone", &known) }
        };
        let mut zones: BTreeSet<String> = own.map(check).collect::<Result<_, _>>()?;
        let mut known: BTreeSet<String> = known.iter().map(|zone| (*zone).to_owned()).collect();
        if zones.is_empty() {
            zones = if known.is_empty() { [ONLY_ZONE.to_owned()].into() } else { known.clone() };
        }
        known.extend(zones.clone());
        Ok((zones.into_iter().collect(), known))
    }

    fn health(&self, place: Place, group: &NodeGroup) -> Result<Task, Problem> {
        let ready_for = self.settings.period(place, "ready_for", READY_FOR)?;
        let join_timeout = self.settings.period(place, "join_timeout", JOIN_TIMEOUT)?;
        let poll = node_call(group, NodeVerb::Ready);
        let pass = Pass::Duration(ready_for);
        let gate = Gate { poll, pass, interval: POLL_INTERVAL, poll_timeout: REQUEST_TIMEOUT };
        let timeout = Period::millis(join_timeout.as_millis().saturating_add(ready_for.as_millis()));
        Ok(Task::idempotent(Action::Check(gate.into()), Some(timeout), Retry::NEVER))
    }

    fn standby(&self, place: Place, written: &CloudInstances) -> Result<Standby, Problem> {
        let rate = written.standby_holder.as_ref().and_then(|holder| holder.overprovisioning_rate.as_ref());
        Ok(Standby {
            count: optional(&written.standby, |text| place.count(text))?.unwrap_or(Count::Number(0)),
            rate: optional(&rate, |text| whole_number(text, text.span, 1..=80))?.unwrap_or(STANDBY_RATE),
            namespace: self.settings.text("standby_namespace").unwrap_or_else(|| STANDBY_NAMESPACE.into()),
            image: self.settings.text("standby_image").unwrap_or_else(|| STANDBY_IMAGE.into()),
        })
    }
}

fn number(text: &Text) -> Result<usize, Problem> {
    Ok(whole_number(text, text.span, 0..=MEMBERS as u32)? as usize)
}

fn node_call(group: &NodeGroup, verb: NodeVerb) -> Call {
    Call::Node(NodeCall { context: group.context.clone(), node: None, verb }.into())
}

/// The steps that drain a machine's node.
fn drain(group: &NodeGroup) -> Result<Steps, String> {
    let task = |verb, timeout| Task::idempotent(Action::Call(node_call(group, verb)), Some(timeout), RETRY);
    let mut cordon = Step::plain("cordon", task(NodeVerb::Cordon, REQUEST_TIMEOUT));
    cordon.release = Some(task(NodeVerb::Uncordon, REQUEST_TIMEOUT).into());
    let mut drain = Step::plain("drain", task(NodeVerb::Drain(group.drain.clone()), group.drain_timeout));
    drain.needs.push(cordon.name.clone());
    Steps::try_from(vec![cordon, drain]).map_err(|error| error.to_string())
}

fn chaos_minutes(place: Place, chaos: &Chaos) -> Result<Option<u32>, Problem> {
    let minutes = optional(&chaos.period, |text| {
        let minutes = u32::try_from(place.period(text)?.as_millis() / 60_000).ok();
        let too_short =
            || text.span.problem("this period is under a minute").suggest("write one such as `6h`");
        minutes.filter(|minutes| *minutes > 0).ok_or_else(too_short)
    })?;
    Ok((chaos.mode == Some(ChaosMode::DrainAndDelete)).then(|| minutes.unwrap_or(CHAOS_MINUTES)))
}
