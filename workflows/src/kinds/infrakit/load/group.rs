//! Loads an InfraKit group as a rollbook group.

use super::{Field, GoReader, fields, items, plugin::Plugin};
use crate::{
    kinds::{
        group::{Allocation, Goal, Group, logical_ids},
        infrakit::{duration, hash::instance_hash},
    },
    limits::MEMBERS,
    prelude::*,
    provider::{self, Dialect, Flavor, ProviderRole, RETRY},
    rollout::RolloutSettings,
    steps::{Gate, Pass, REQUEST_TIMEOUT},
};

const POLL_INTERVAL: Period = Period::seconds(10);
/// The timeout that InfraKit gives a call to a plugin.
const POLL_TIMEOUT: Period = Period::seconds(15);
/// The time that an instance has to become healthy, beyond what its gate takes.
const START_TIME: Period = Period::seconds(1800);
const DRAIN_STEP: &str = "drain";

/// A group that has passed the checks that InfraKit makes when a group is committed.
pub struct GroupSpec {
    allocation: Allocation,
    instance: Plugin,
    flavor: Plugin,
    pass: Pass,
    skip_drain: bool,
}

impl GroupSpec {
    /// Reads a group's properties. The checks come in InfraKit's order, and use its messages.
    pub fn read(reader: GoReader, properties: Field, document: Span) -> Result<Self, Problem> {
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
        let [period, count, skip] = fields(updating, ["Duration", "Count", "SkipBeforeInstanceDestroy"])?;
        let period = period.map(|node| reader.duration(node)).transpose()?.and_then(duration::positive);
        let count = reader.integer(count, i64::MIN, u32::MAX.into())?.max(0) as u32;
        let skip = reader.text(skip)?;

        let refuse = |field, message: &str, fix: &str| Err(place(field).problem(message).suggest(fix));
        let blank_fix = "give it a `Size` above 0, or `LogicalIDs`";
        let allocation = match (size, ids.len()) {
            (0, 0) => refuse(allocation, "Allocation must not be blank", blank_fix)?,
            (_, 0) => Allocation::Size(size),
            (0, _) => logical_ids(ids)?,
            _ => refuse(allocation, "Only one Allocation method may be used", "keep `Size` or `LogicalIDs`")?,
        };
        if count > 0 && period.is_some() {
            refuse(updating, "Only one Updating method may be used", "keep `Count` or `Duration`")?;
        }
        if let Some(skip) = skip.as_ref().filter(|skip| skip.value != DRAIN_STEP) {
            let problem =
                skip.span.problem(format!("SkipBeforeInstanceDestroy value '{skip}' is not supported"));
            return Err(problem.choose(skip, [DRAIN_STEP]));
        }
        // The flavor is optional, unless the group has flavor properties or an `Updating` rule, which needs its
        // health check.
        if !flavor.name.is_empty() || !flavor.properties.is_null() || count > 0 || period.is_some() {
            flavor.check("Flavor")?;
        }
        instance.check("Instance")?;
        let pass = period.map_or(Pass::Count(count.max(1)), Pass::Duration);
        Ok(Self { allocation, instance, flavor, pass, skip_drain: skip.is_some() })
    }

    pub fn load(self, library: &mut Library, place: Place, id: &Text) -> Result<Group, Problem> {
        let Self { allocation, instance, flavor, pass, skip_drain } = self;
        let interval = poll_interval(library, id.span)?;
        let max_parallel = max_parallel(library, id.span)?;
        let hash = instance_hash([&instance, &flavor].map(|plugin| (&*plugin.name, &plugin.properties)));
        let flavor = Some(flavor).filter(|flavor| !flavor.name.is_empty());
        let plugins = [&instance].into_iter().chain(&flavor).flat_map(Plugin::dependencies).collect();
        let flavor = flavor.map(|Plugin { name, properties }| Flavor { plugin: name.value, properties });

        Ok(Group {
            steps_cache: Default::default(),
            name: id.to_string(),
            provider: provider::for_plugin(library, place, &instance.name, ProviderRole::Instances)?,
            dialect: Dialect::Infrakit,
            drain: Steps::try_from(flavor.iter().map(drain).collect::<Vec<_>>())
                .map_err(|error| id.span.problem(error.to_string()))?,
            skip_drain,
            health: flavor.as_ref().map(|flavor| health(flavor, pass, interval)),
            goal: Goal { allocation, spec: instance.properties, flavor, hash },
            max_size: None,
            max_surge: Count::Number(0),
            max_parallel,
            own_host: library.variable("INFRAKIT_GROUP_SELF_LOGICAL_ID"),
            every: Some(interval),
            plugins,
            rollout: RolloutSettings::with_max_unavailable(id.to_string(), 1),
        })
    }
}

fn drain(flavor: &Flavor) -> Step {
    let action = Action::Call(Call::FlavorDrain(flavor.clone().into()));
    Step::plain(DRAIN_STEP, Task::idempotent(action, Some(REQUEST_TIMEOUT), RETRY))
}

fn health(flavor: &Flavor, pass: Pass, interval: Period) -> Task {
    let gate_time = match pass {
        Pass::Count(count) => interval.times(count.into()).as_millis(),
        Pass::Duration(duration) => duration.as_millis() + interval.as_millis(),
    };
    let gate =
        Gate { poll: Call::FlavorHealth(flavor.clone().into()), pass, interval, poll_timeout: POLL_TIMEOUT };
    let timeout = Period::millis(gate_time + START_TIME.as_millis());
    Task::idempotent(Action::Check(gate.into()), Some(timeout), Retry::NEVER)
}

/// InfraKit's group controller takes its poll interval from the environment.
fn poll_interval(library: &Library, span: Span) -> Result<Period, Problem> {
    const NAME: &str = "INFRAKIT_GROUP_POLL_INTERVAL";
    let Some(text) = library.variable(NAME) else { return Ok(POLL_INTERVAL) };
    let interval = duration::nanoseconds(&text).ok().and_then(duration::positive);
    interval.ok_or_else(|| invalid_variable(span, NAME, &text, "a duration such as `10s`"))
}

/// How many instances may be created or destroyed at once. In the environment, zero means no limit.
fn max_parallel(library: &Library, span: Span) -> Result<usize, Problem> {
    const NAME: &str = "INFRAKIT_GROUP_MAX_PARALLEL_NUM";
    let Some(text) = library.variable(NAME) else { return Ok(MEMBERS) };
    let most: usize = text.parse().map_err(|_| invalid_variable(span, NAME, &text, "a whole number"))?;
    Ok(if most == 0 { MEMBERS } else { most.min(MEMBERS) })
}

fn invalid_variable(span: Span, name: &str, text: &str, wanted: &str) -> Problem {
    let problem = span.problem(format!("the environment variable {name} cannot be `{text}`"));
    problem.suggest(format!("set it to {wanted}, or unset it"))
}
