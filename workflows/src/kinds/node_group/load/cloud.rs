//! The machines of a group, as one group of instances for each zone. A `CloudEphemeral` group has them made, and one
//! with `staticInstances` has hosts joined.

use super::{require_choice, syntax::*};
use crate::{
    kinds::{
        group::{Allocation, Goal, Group, hash},
        node_group::definition::{Cloud, NodeGroup, Standby},
    },
    kubernetes::{NodeCall, NodeVerb},
    limits::MEMBERS,
    load::{Reading, Settings, value::whole_number},
    prelude::*,
    provider::{self, Dialect, Provider, ProviderRole, RETRY, SpecForm},
    rollout::RolloutSettings,
    steps::{Gate, Pass, REQUEST_TIMEOUT},
};

pub const MACHINE_SETTINGS: [&str; 3] = ["own_node", "ready_for", "join_timeout"];
pub const CLOUD_SETTINGS: [&str; 5] =
    ["zones", "preemptible_age", "standby_namespace", "standby_image", "autoscaler_namespace"];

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

/// What the zones of a group have in common.
struct ZoneTemplate {
    provider: Provider,
    /// What a create's `spec` has, besides the group, the zone and the settings for the node's agent.
    fields: Value,
    /// A machine that was made under another hash is replaced.
    hash: String,
    surge: usize,
    unavailable: usize,
}

impl CloudLoader<'_> {
    /// Gives a `CloudEphemeral` group its machines.
    pub fn load(&self, library: &mut Library, place: Place, group: &mut NodeGroup) -> Result<(), Problem> {
        let Self { spec, settings, .. } = self;
        let missing = || spec.node_type.span.problem("a CloudEphemeral group needs `cloudInstances`");
        let written = spec.cloud_instances.as_ref().ok_or_else(missing)?;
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
        let provider = bound_provider(library, place, class_name, group)?;
        let label = Text { value: class.clone().unwrap_or_default(), span: class_name.span };
        let resource = library.resource(&label);
        let class_spec: Option<Value> =
            optional(&resource, |it| it.get("spec").map_or(Ok(json!({})), |it| it.read()))?;
        let rollout_id = self.rollout_id.unwrap_or_default();
        let hash = hash(&json!([class_spec.clone().unwrap_or_else(|| json!(class)), rollout_id]));

        let (zones, known) = self.zones(written)?;
        let fields = json!({"class": class, "classSpec": class_spec});
        let template = ZoneTemplate { provider, fields, hash, surge, unavailable };
        let machines = known.into_iter().map(|zone| {
            let sizes = if zones.contains(&zone) { (min, max) } else { (0, 0) };
            Ok((zone.clone(), self.zone(place, group, &template, &zone, sizes)?))
        });
        let is_preemptible = class_spec.as_ref().is_some_and(|spec| spec["preemptible"] == true);
        let age = settings.period(place, "preemptible_age", PREEMPTIBLE_AGE);
        group.cloud = Some(Cloud {
            machines: machines.collect::<Result<_, Problem>>()?,
            class,
            zones,
            min_per_zone: min,
            max_per_zone: max,
            rollout_id: rollout_id.to_owned(),
            standby: self.standby(place, Some(written))?,
            chaos_minutes: optional(&spec.chaos, |chaos| chaos_minutes(place, chaos))?.flatten(),
            preemptible_age: is_preemptible.then_some(age?),
        });
        Ok(())
    }

    /// Gives a group the hosts of `staticInstances`. With no host and no provider, the field has no effect.
    pub fn load_static(
        &self,
        library: &mut Library,
        place: Place,
        written: &StaticInstances,
        group: &mut NodeGroup,
    ) -> Result<(), Problem> {
        let count = optional(&written.count, number)?.unwrap_or(0);
        if count == 0 && !has_provider(library, self.name) {
            return Ok(());
        }
        // The hosts are few, so there is no surge. A new selector only picks the next host, and replaces none.
        let template = ZoneTemplate {
            provider: bound_provider(library, place, self.name, group)?,
            fields: json!({"labelSelector": written.label_selector}),
            hash: hash(&json!("staticInstances")),
            surge: 0,
            unavailable: 1,
        };
        let hosts = self.zone(place, group, &template, ONLY_ZONE, (count, count))?;
        group.cloud = Some(Cloud {
            machines: [(ONLY_ZONE.to_owned(), hosts)].into(),
            class: None,
            zones: vec![ONLY_ZONE.to_owned()],
            min_per_zone: count,
            max_per_zone: count,
            rollout_id: String::new(),
            standby: self.standby(place, None)?,
            chaos_minutes: None,
            preemptible_age: None,
        });
        Ok(())
    }

    fn zone(
        &self,
        place: Place,
        group: &NodeGroup,
        template: &ZoneTemplate,
        zone: &str,
        (min, max): (usize, usize),
    ) -> Result<Group, Problem> {
        // A node group's name has no dot, so no two pairs give one name.
        let name = format!("{}.{zone}", group.name);
        let mut spec = json!({"nodeGroup": group.name, "zone": zone});
        for (field, value) in template.fields.as_object().into_iter().flatten().chain(&group.node_settings) {
            spec[field] = value.clone();
        }
        let rollout = RolloutSettings::with_max_unavailable(name.clone(), template.unavailable);
        Ok(Group {
            steps_cache: Default::default(),
            name,
            goal: Goal { allocation: Allocation::Size(min), spec, flavor: None, hash: template.hash.clone() },
            max_size: Some(max),
            provider: template.provider.clone(),
            dialect: Dialect::Rollbook,
            drain: drain(group).map_err(|error| self.name.span.problem(error))?,
            skip_drain: false,
            health: Some(self.health(place, group)?),
            max_surge: Count::Number(template.surge),
            max_parallel: MAX_PARALLEL,
            own_host: self.settings.text("own_node"),
            every: Some(LIST_INTERVAL),
            plugins: Vec::new(),
            rollout: RolloutSettings { windows: group.windows.clone(), ..rollout },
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

    fn standby(&self, place: Place, written: Option<&Spanned<CloudInstances>>) -> Result<Standby, Problem> {
        let rate = written.and_then(|it| it.standby_holder.as_ref()?.overprovisioning_rate.as_ref());
        let count = written.and_then(|it| it.standby.as_ref());
        Ok(Standby {
            count: optional(&count, |text| place.count(text))?.unwrap_or(Count::Number(0)),
            rate: optional(&rate, |text| whole_number(text, text.span, 1..=80))?.unwrap_or(STANDBY_RATE),
            namespace: self.settings.text("standby_namespace").unwrap_or_else(|| STANDBY_NAMESPACE.into()),
            image: self.settings.text("standby_image").unwrap_or_else(|| STANDBY_IMAGE.into()),
        })
    }
}

fn has_provider(library: &Library, name: &Text) -> bool {
    library.names("provider", name.span).any(|known| known == name.value)
}

/// The provider with this name. A file that is only checked may lack it, and then gets a warning.
fn bound_provider(
    library: &mut Library,
    place: Place,
    name: &Text,
    group: &mut NodeGroup,
) -> Result<Provider, Problem> {
    if library.reading == Reading::ToCheck && library.names("provider", name.span).next().is_none() {
        group.warnings.push(format!(
            "node group {} needs a `kind: provider` named `{name}` to run; put it in the file, or give it with `--with`",
            group.name
        ));
        return Ok(provider::unbound(name));
    }
    let provider = provider::by_name(library, place, name, ProviderRole::Instances)?;
    if provider.capabilities().spec == SpecForm::Ec2Launch {
        let problem = name.span.problem("`ec2` cannot make a node group's machines");
        return Err(problem.suggest("use a provider with `commands`"));
    }
    Ok(provider)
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
