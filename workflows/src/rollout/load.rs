//! Loads the fields that every kind with a rollout has: `fleet`, `budget`, `windows`, `around` and `guards`.

use chrono::NaiveTime;

use super::{Budget, RolloutSettings, window::Window};
use crate::{
    guards::{GuardedMembers, WrittenGuards, guards},
    load::{
        KnownMembers,
        value::{self, WEEK, is_zero},
    },
    members::field_name,
    prelude::*,
    steps::{UncheckedSteps, WrittenSteps},
    syntax::{forms::Named, template::Need},
};

/// The fields that every kind with a rollout has.
#[derive(Clone, Copy)]
pub struct WrittenRollout<'a> {
    pub fleet: &'a Option<Text>,
    pub scope: &'a Option<Text>,
    pub budget: &'a Option<WrittenBudget>,
    pub windows: &'a Option<Spanned<Vec<WrittenWindow>>>,
    pub around: &'a Option<WrittenSteps>,
    pub guards: &'a Option<WrittenGuards>,
    /// What the kind does to the members.
    pub guarded: GuardedMembers,
}

pub fn rollout(
    library: &mut Library,
    place: Place,
    name: &str,
    fleet: &KnownMembers,
    written: WrittenRollout,
    node: &Node,
    reserved: &[&str],
) -> Result<RolloutSettings, Problem> {
    let fleet_name = optional(written.fleet, |text| value::name(&place.fixed(text)?, text.span))?;
    let budget = budget(place, fleet, written.budget.as_ref().unwrap_or(&WrittenBudget::default()))?;
    let windows = optional(written.windows, |written| windows(place, written))?.unwrap_or_default();
    let around = optional(written.around, |steps| {
        UncheckedSteps::load(library, place, steps.node(node), reserved)?.finish(&mut Steps::default())
    })?;
    let fleet = fleet_name.unwrap_or_else(|| name.to_owned());
    let scope = optional(written.scope, |text| value::name(&place.fixed(text)?, text.span))?;
    let guards = guards(place, written.guards, written.guarded, budget.bake.is_some())?;
    Ok(RolloutSettings {
        fleet,
        budget,
        windows,
        around: around.unwrap_or_default(),
        scope,
        after_update: false,
        guards,
    })
}

/// Loads the name of a field that every member must have.
fn member_field(place: Place, fleet: &KnownMembers, text: &Text) -> Result<String, Problem> {
    let field = field_name(&place.fixed(text)?);
    if let Some(bare) = text.strip_prefix("member.") {
        return Err(text.span.problem("this takes the bare name of a field").choose(bare, [bare]));
    }
    fleet.check_field(&field, Need::Always, text.span).map(|()| field)
}

pub fn max_per(
    place: Place,
    fleet: &KnownMembers,
    written: &Spanned<Named<Text>>,
) -> Result<BTreeMap<String, Count>, Problem> {
    if written.0.is_empty() {
        return Err(written
            .span
            .problem("this names no field")
            .suggest("write a field and a count, as in `{shard: 1}`"));
    }
    let limit = |(field, text): &(Text, Text)| match place.count(text)? {
        count if is_zero(count) => Err(text
            .span
            .problem("no member could ever be taken out of service")
            .suggest("write `1` or more")),
        count => Ok((member_field(place, fleet, field)?, count)),
    };
    written.0.iter().map(limit).collect()
}

pub fn budget(place: Place, fleet: &KnownMembers, written: &WrittenBudget) -> Result<Budget, Problem> {
    let count =
        |field, default| Ok(optional(field, |text| place.count(text))?.unwrap_or(Count::Number(default)));

    if written.max_unavailable.is_some() {
        refuse(
            "min_available",
            written.min_available.as_ref().map(|text| text.span),
            "`max_unavailable` is set",
        )?;
    }
    let usual = match (&written.max_surge, &written.max_per) {
        (Some(_), _) => Count::Number(0),
        (None, Some(_)) => Count::Percent(100),
        (None, None) => Count::Number(1),
    };
    let budget = Budget {
        max_unavailable: optional(&written.max_unavailable, |text| place.count(text))?.unwrap_or(usual),
        min_available: optional(&written.min_available, |text| place.count(text))?,
        max_per: optional(&written.max_per, |written| max_per(place, fleet, written))?.unwrap_or_default(),
        canary: count(&written.canary, 0)?,
        approve_after_canary: optional(&written.approve_after_canary, |text| place.flag(text))?
            .unwrap_or(false),
        waves: optional(&written.waves, |written| waves(place, written))?.unwrap_or_default(),
        bake: optional(&written.bake, |text| place.period(text))?.filter(|bake| bake.as_millis() > 0),
        approve_after_wave: optional(&written.approve_after_wave, |text| place.flag(text))?.unwrap_or(false),
        max_failures: count(&written.max_failures, 0)?,
        one_at_a_time: optional(&written.one_at_a_time, |text| member_field(place, fleet, text))?,
    };
    let is_stuck = budget.min_available.is_none()
        && is_zero(budget.max_unavailable)
        && is_zero(count(&written.max_surge, 0)?);
    if is_stuck && let Some(text) = written.max_unavailable.as_ref().or(written.max_surge.as_ref()) {
        let problem =
            text.span.problem("with `max_unavailable` at 0 and no surge, no member could ever be updated");
        return Err(problem.suggest("write `1` or more"));
    }
    if budget.approve_after_wave {
        let span = |field: &Option<Text>| field.as_ref().map(|text| text.span);
        let of_canary = span(&written.approve_after_canary).filter(|_| budget.approve_after_canary);
        refuse("approve_after_canary", of_canary, "`approve_after_wave` asks after the canary too")?;
        let of_wave = span(&written.approve_after_wave).filter(|_| budget.first_wave(1) == 0);
        refuse("approve_after_wave", of_wave, "there is only one wave")
            .map_err(|problem| problem.suggest("add `waves: [1, 50%]`"))?;
    }
    if budget.approve_after_canary && budget.first_wave(1) == 0 {
        let span = written.approve_after_canary.as_ref().map(|text| text.span);
        refuse("approve_after_canary", span, "there is no canary")
            .map_err(|problem| problem.suggest("add `canary: 1`"))?;
    }
    Ok(budget)
}

fn waves(place: Place, written: &Spanned<Several>) -> Result<Vec<Count>, Problem> {
    let mut waves: Vec<Count> = Vec::new();
    for text in written.as_slice() {
        let count = place.count(text)?;
        if is_zero(count) {
            return Err(text.span.problem("a wave cannot be empty").suggest("write `1` or more"));
        }
        let is_reached = |earlier: &Count| match (*earlier, count) {
            (Count::Number(earlier), Count::Number(this))
            | (Count::Percent(earlier), Count::Percent(this)) => earlier >= this,
            (earlier, _) => earlier == Count::Percent(100),
        };
        if let Some(earlier) = waves.iter().find(|earlier| is_reached(earlier)) {
            let problem = text.span.problem(format!(
                "waves are running totals, so one of {count} cannot follow one of {earlier}"
            ));
            return Err(
                problem.suggest("write how many are updated by the end of each wave, as in `[1, 10%, 50%]`")
            );
        }
        waves.push(count);
    }
    if waves.is_empty() {
        return Err(written
            .span
            .problem("this lists no waves")
            .suggest("write them as `[1, 10%, 50%]`, or remove `waves`"));
    }
    Ok(waves)
}

pub fn windows(place: Place, written: &Spanned<Vec<WrittenWindow>>) -> Result<Vec<Window>, Problem> {
    if written.is_empty() {
        let problem = written.span.problem("this lists no windows");
        return Err(problem.suggest("to allow any time, remove `windows`"));
    }
    let window = |window: &WrittenWindow| {
        let ends_at_midnight = place.fixed(&window.to)?.value == "24:00";
        Ok(Window {
            days: optional(&window.days, |written| days(place, written))?.unwrap_or(WEEK.to_vec()),
            from: place.time_of_day(&window.from)?,
            to: if ends_at_midnight { NaiveTime::MIN } else { place.time_of_day(&window.to)? },
            time_zone: optional(&window.time_zone, |text| place.time_zone(text))?.unwrap_or_default(),
        })
    };
    written.iter().map(window).collect()
}

fn days(place: Place, written: &Spanned<Several>) -> Result<Vec<chrono::Weekday>, Problem> {
    let named =
        written.as_slice().iter().map(|text| place.days(text)).collect::<Result<Vec<_>, _>>()?.concat();
    if named.is_empty() {
        return Err(written.span.problem("this window never opens").suggest("for every day, remove `days`"));
    }
    Ok(WEEK.into_iter().filter(|day| named.contains(day)).collect())
}

/// How many members may be down, and may fail. A count is `N` or `N%`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename = "Budget", deny_unknown_fields)]
pub struct WrittenBudget {
    /// Members that may be down at once. By default 1, 0 beside `max_surge`, or all beside `max_per`. A share rounds down.
    pub max_unavailable: Option<Text>,
    /// In place of `max_unavailable`, the members that must stay in service. A share rounds up.
    pub min_available: Option<Text>,
    /// For a field, the members with one value of it that may be down at once, as in `{shard: 1}`.
    pub max_per: Option<Spanned<Named<Text>>>,
    /// With `group`: instances that may exist beyond its size. By default, none. A share rounds up.
    pub max_surge: Option<Text>,
    /// Healthy members that go first, alone. By default, none.
    pub canary: Option<Text>,
    /// Whether a person must approve before the rest follow the canary.
    pub approve_after_canary: Option<Text>,
    /// How many members are updated by the end of each wave, such as `[1, 10%, 50%]`. The rest are the last wave.
    pub waves: Option<Spanned<Several>>,
    /// How long each wave serves before the next starts or the run ends, such as `15m`.
    pub bake: Option<Text>,
    /// Whether a person must approve after each wave but the last.
    pub approve_after_wave: Option<Text>,
    /// Failed members that the whole run tolerates. By default, none.
    pub max_failures: Option<Text>,
    /// A field. All members with one value of it are finished before the next value.
    pub one_at_a_time: Option<Text>,
}

/// A weekly stretch of time in which members may be taken.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Window", deny_unknown_fields)]
pub struct WrittenWindow {
    /// The days on which it opens, such as `[Tue, Wed]` or `Mon-Fri`. By default, every day.
    pub days: Option<Spanned<Several>>,
    /// When it opens, such as `22:00`.
    pub from: Text,
    /// When it closes. A time that is not after `from` is on the next day.
    pub to: Text,
    /// A zone such as `Europe/Oslo`. By default, UTC.
    pub time_zone: Option<Text>,
}
