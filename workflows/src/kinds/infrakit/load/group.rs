//! An InfraKit group.

use super::{
    plugin::Plugin,
    reader::{Field, Reader, fields, items},
};
use crate::{
    kinds::{
        group::{Allocation, Goal, Group, logical_ids},
        infrakit::{duration, hash::instance_hash},
    },
    limits::MEMBERS,
    prelude::*,
    provider::{self, Dialect, Flavor, ProviderRole, RETRY},
    rollout::{Budget, RolloutSettings},
    steps::{Gate, Pass, REQUEST_TIMEOUT},
};

const POLL_INTERVAL: Period = Period::seconds(10);
/// What InfraKit gives a call to a plugin.
const POLL_TIMEOUT: Period = Period::seconds(15);
/// The time that an instance has to become healthy, beyond what its gate takes.
const START_TIME: Period = Period::seconds(1800);
const DRAIN_STEP: &str = "drain";

/// A group that has passed the checks of a commit.
pub struct Written {
    allocation: Allocation,
    instance: Plugin,
    flavor: Plugin,
    pass: Pass,
    skip_drain: bool,
}

impl Written {
    /// Checks in InfraKit's order, with its messages.
    pub fn read(reader: Reader, properties: Field, document: Span) -> Result<Self, Problem> {
        let place = |field: Field| field.or(properties).map_or(document, |node| node.span);
        let [instance, flavor, allocation, updating] =
            fields(properties, ["Instance", "Flavor", "Allocation", "Updating"])?;
        // `Options` only tell InfraKit how to start a plugin.
        let plugin = |field| {
            let [name, properties, _] = fields(field, ["Plugin", "Properties", "Options"])?;
            Plugin::read(reader, name, properties, place(field))
        };
        let (instance, flavor) = (plugin(instance)?, plugin(flavor)?);
        let [size, ids] = fields(allocation, ["Size", "LogicalIDs"])?;
        let size = reader.integer(size, 0, MEMBERS as i64)? as usize;
        let ids: Vec<Text> = items(ids)?.iter().map(|id| reader.string(id)).collect::<Result<_, _>>()?;
        let [lasting, count, skip] = fields(updating, ["Duration", "Count", "SkipBeforeInstanceDestroy"])?;
        let lasting = lasting.map(|node| reader.duration(node)).transpose()?.and_then(duration::positive);
        let count = reader.integer(count, i64::MIN, u32::MAX.into())?.max(0) as u32;
        let skip = reader.text(skip)?;

        let refuse = |field, message: &str, fix: &str| Err(place(field).problem(message).suggest(fix));
        let allocation = match (size, ids.len()) {
            (0, 0) => refuse(
                allocation,
                "Allocation must not be blank",
                "give it a `Size` above 0, or `LogicalIDs`",
            )?,
            (_, 0) => Allocation::Size(size),
            (0, _) => logical_ids(ids)?,
            _ => refuse(allocation, "Only one Allocation method may be used", "keep `Size` or `LogicalIDs`")?,
        };
        if count > 0 && lasting.is_some() {
            refuse(updating, "Only one Updating method may be used", "keep `Count` or `Duration`")?;
        }
        if let Some(skip) = skip.as_ref().filter(|skip| skip.value != DRAIN_STEP) {
            let problem =
                skip.span.problem(format!("SkipBeforeInstanceDestroy value '{skip}' is not supported"));
            return Err(problem.choose(skip, [DRAIN_STEP]));
        }
        // A group needs no flavor, unless something that it says is for one.
        if !flavor.name.is_empty() || !flavor.properties.is_null() || count > 0 || lasting.is_some() {
            flavor.check("Flavor")?;
        }
        instance.check("Instance")?;
        let pass = lasting.map_or(Pass::Count(count.max(1)), Pass::Duration);
        Ok(Self { allocation, instance, flavor, pass, skip_drain: skip.is_some() })
    }

    pub fn lower(self, library: &mut Library, place: Place, id: &Text) -> Result<Group, Problem> {
        let Self { allocation, instance, flavor, pass, skip_drain } = self;
        let Options { interval, max_parallel, own_host } = Options::read(library, id.span)?;
        let hash = instance_hash([&instance, &flavor].map(|plugin| (&*plugin.name, &plugin.properties)));
        let flavor = Some(flavor).filter(|flavor| !flavor.name.is_empty());
        let plugins = [&instance].into_iter().chain(&flavor).flat_map(Plugin::dependencies).collect();
        let flavor = flavor.map(|Plugin { name, properties }| Flavor { plugin: name.value, properties });
        let none = Count::Number(0);
        let budget = Budget {
            max_unavailable: Count::Number(1),
            canary: none,
            approve_after_canary: false,
            max_failures: none,
            one_at_a_time: None,
        };
        Ok(Group {
            routes: Default::default(),
            name: id.to_string(),
            provider: provider::for_plugin(library, place, &instance.name, ProviderRole::Instances)?,
            dialect: Dialect::Infrakit,
            drain: Steps::try_from(flavor.iter().map(drain).collect::<Vec<_>>())
                .map_err(|error| id.span.problem(error.to_string()))?,
            skip_drain,
            health: flavor.as_ref().map(|flavor| health(flavor, pass, interval)),
            goal: Goal { allocation, spec: instance.properties, flavor, hash },
            max_size: None,
            max_surge: none,
            max_parallel,
            own_host,
            every: Some(interval),
            plugins,
            rollout: RolloutSettings {
                fleet: id.to_string(),
                budget,
                windows: Vec::new(),
                around: Steps::default(),
            },
        })
    }
}

fn drain(flavor: &Flavor) -> Step {
    let task = Task {
        action: Action::Call(Call::FlavorDrain(flavor.clone().into())),
        timeout: Some(REQUEST_TIMEOUT),
        retry: RETRY,
        on_unknown: OnUnknown::Repeat,
    };
    Step::plain(DRAIN_STEP, task)
}

fn health(flavor: &Flavor, pass: Pass, interval: Period) -> Task {
    let gate_time = match pass {
        Pass::Count(count) => interval.times(count.into()).as_millis(),
        Pass::Duration(duration) => duration.as_millis() + interval.as_millis(),
    };
    let gate =
        Gate { poll: Call::FlavorHealth(flavor.clone().into()), pass, interval, poll_timeout: POLL_TIMEOUT };
    Task {
        action: Action::Check(gate.into()),
        timeout: Some(Period::millis(gate_time + START_TIME.as_millis())),
        retry: Retry::NEVER,
        on_unknown: OnUnknown::Repeat,
    }
}

/// What InfraKit's group controller takes from its environment.
struct Options {
    interval: Period,
    max_parallel: usize,
    own_host: Option<String>,
}

impl Options {
    fn read(library: &Library, span: Span) -> Result<Self, Problem> {
        fn parsed<T>(
            (library, span): (&Library, Span),
            name: &str,
            wanted: &str,
            parse: fn(&str) -> Option<T>,
        ) -> Result<Option<T>, Problem> {
            let read = |text: String| {
                let problem = span.problem(format!("the environment variable {name} cannot be `{text}`"));
                parse(&text).ok_or_else(|| problem.suggest(format!("set it to {wanted}, or unset it")))
            };
            library.variable(name).map(read).transpose()
        }
        let interval =
            parsed((library, span), "INFRAKIT_GROUP_POLL_INTERVAL", "a duration such as `10s`", |text| {
                duration::positive(duration::nanoseconds(text).ok()?)
            })?;
        let most = parsed((library, span), "INFRAKIT_GROUP_MAX_PARALLEL_NUM", "a whole number", |text| {
            text.parse().ok()
        })?;
        Ok(Self {
            interval: interval.unwrap_or(POLL_INTERVAL),
            max_parallel: most.filter(|most| (1..MEMBERS).contains(most)).unwrap_or(MEMBERS),
            own_host: library.variable("INFRAKIT_GROUP_SELF_LOGICAL_ID"),
        })
    }
}
