//! Rolling updates.

use chrono::NaiveTime;

use super::{
    call::REQUEST_TIMEOUT,
    forms::{Several, Text},
    graph::Draft,
    library::Library,
    members, nodes,
    scope::{Fleet, Place},
    syntax,
    value::{self, WEEK, is_zero, optional, refuse},
};
use crate::{
    definition::{Budget, Count, HEALTH_STEP, InPlace, Rollout, Source, Steps},
    member::field_name,
    source::Problem,
    template::Need,
    window::Window,
    yaml::{Node, Spanned},
};

pub const AROUND: &str = "around";
const RESERVED: [&str; 2] = [HEALTH_STEP, AROUND];

/// Lowers the update at `node`, whose `members` are at `members_node`.
pub fn in_place(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &syntax::RollingUpdate,
    node: &Node,
    members_node: &Node,
) -> Result<InPlace, Problem> {
    let surge = written.budget.as_ref().and_then(|budget| budget.max_surge.as_ref());
    refuse("max_surge", surge.map(|text| text.span), "only a `group` has instances created for it")?;
    refuse("every", written.every.as_ref().map(|text| text.span), "only a `group` is supervised")?;
    let no_steps = || node.span.problem("`each` is missing").suggest("add `each:`");
    let each = written.each.as_ref().ok_or_else(no_steps)?;
    let mut members = members::lower(library, place, members_node)?;
    let fleet = Fleet::of(&members);
    let per_member = Place::new(place.scope, Some(&fleet), place.need);

    let last = optional(&written.last, |text| Ok(per_member.condition(text)?.0))?;
    let mut rollout = rollout(library, place, name, &fleet, written.into(), node, &RESERVED)?;
    let mut each = Draft::lower(library, per_member, each.node(node), &RESERVED)?;
    optional(&written.health, |gate| each.push_health(per_member, gate))?;
    if written.health.is_none() && matches!(members, Source::Kubernetes(_)) {
        each.push_gate(nodes::health(REQUEST_TIMEOUT), members_node.span, Vec::new());
    }
    let each = each.finish(&mut rollout.around)?;
    let host_fields = fleet.host_fields.take();
    if let Source::Live { shape, .. } = &mut members {
        shape.host_fields = host_fields;
    }
    Ok(InPlace { members, last, each, rollout })
}

/// The fields that every kind with a rollout has.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    pub fleet: &'a Option<Text>,
    pub budget: &'a Option<syntax::Budget>,
    pub windows: &'a Option<Spanned<Vec<syntax::Window>>>,
    pub around: &'a Option<syntax::Steps>,
}

impl<'a> From<&'a syntax::RollingUpdate> for Pace<'a> {
    fn from(syntax::RollingUpdate { fleet, budget, windows, around, .. }: &'a syntax::RollingUpdate) -> Self {
        Self { fleet, budget, windows, around }
    }
}

pub fn rollout(
    library: &mut Library,
    place: Place,
    name: &str,
    fleet: &Fleet,
    written: Pace,
    node: &Node,
    reserved: &[&str],
) -> Result<Rollout, Problem> {
    let fleet_name = optional(written.fleet, |text| value::name(&place.fixed(text)?, text.span))?;
    let budget = budget(place, fleet, written.budget.as_ref().unwrap_or(&syntax::Budget::default()))?;
    let windows = optional(written.windows, |written| windows(place, written))?.unwrap_or_default();
    let around = optional(written.around, |steps| {
        Draft::lower(library, place, steps.node(node), reserved)?.finish(&mut Steps::default())
    })?;
    let fleet = fleet_name.unwrap_or_else(|| name.to_owned());
    Ok(Rollout { fleet, budget, windows, around: around.unwrap_or_default() })
}

fn budget(place: Place, fleet: &Fleet, written: &syntax::Budget) -> Result<Budget, Problem> {
    let count =
        |field, default| Ok(optional(field, |text| place.count(text))?.unwrap_or(Count::Number(default)));
    let budget = Budget {
        max_unavailable: count(&written.max_unavailable, written.max_surge.is_none().into())?,
        canary: count(&written.canary, 0)?,
        approve_after_canary: optional(&written.approve_after_canary, |text| place.flag(text))?
            .unwrap_or(false),
        max_failures: count(&written.max_failures, 0)?,
        one_at_a_time: optional(&written.one_at_a_time, |text| {
            let field = field_name(&place.fixed(text)?);
            if let Some(bare) = text.strip_prefix("member.") {
                return Err(text.span.problem("this takes the bare name of a field").choose(bare, [bare]));
            }
            fleet.check_field(&field, Need::Always, text.span).map(|()| field)
        })?,
    };
    let is_stuck = is_zero(budget.max_unavailable) && is_zero(count(&written.max_surge, 0)?);
    if let Some(text) = written.max_unavailable.as_ref().or(written.max_surge.as_ref()).filter(|_| is_stuck) {
        let problem =
            text.span.problem("with `max_unavailable` at 0 and no surge, no member could ever be updated");
        return Err(problem.suggest("write `1` or more"));
    }
    let idle = written
        .approve_after_canary
        .as_ref()
        .filter(|_| budget.approve_after_canary && is_zero(budget.canary));
    refuse("approve_after_canary", idle.map(|text| text.span), "there is no canary")
        .map_err(|problem| problem.suggest("add `canary: 1`"))?;
    Ok(budget)
}

fn windows(place: Place, written: &Spanned<Vec<syntax::Window>>) -> Result<Vec<Window>, Problem> {
    if written.is_empty() {
        return Err(written
            .span
            .problem("this lists no windows")
            .suggest("to allow any time, remove `windows`"));
    }
    let window = |window: &syntax::Window| {
        let ends_at_midnight = place.fixed(&window.to)?.value == "24:00";
        Ok(Window {
            days: optional(&window.days, |written| days(place, written))?.unwrap_or(WEEK.to_vec()),
            from: place.time_of_day(&window.from)?,
            to: if ends_at_midnight { NaiveTime::MIN } else { place.time_of_day(&window.to)? },
            time_zone: optional(&window.time_zone, |text| place.time_zone(text))?.unwrap_or(chrono_tz::UTC),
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
