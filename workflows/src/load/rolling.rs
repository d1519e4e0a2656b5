//! Rolling updates.

use chrono::NaiveTime;

use super::{
    call::{self, Calls, Choice, Written, one_of},
    forms::{Several, Text},
    graph::Draft,
    library::Library,
    scope::{Fleet, Place},
    syntax,
    value::{self, WEEK, optional, refuse},
};
use crate::{
    definition::{Budget, Count, HEALTH_STEP, InPlace, Rollout, Source, Steps},
    member::{self, Member, Shape, field_name},
    source::{Problem, Span},
    template::{Need, is_literal},
    window::Window,
    yaml::{Content, Node, Spanned},
};

const RESERVED: [&str; 2] = [HEALTH_STEP, "around"];

pub fn lower(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &syntax::RollingUpdate,
    node: &Node,
) -> Result<InPlace, Problem> {
    let fleet_name = optional(&written.fleet, |text| value::name(&place.fixed(text)?, text.span))?;
    let members = members(library, place, written.members.node(node))?;
    let fleet = Fleet::new(if let Source::List(members) = &members { members } else { &[] });
    let per_member = Place::new(place.scope, Some(&fleet), place.need);

    let last = optional(&written.last, |text| Ok(per_member.condition(text)?.0))?;
    let budget = budget(place, &fleet, written.budget.as_ref().unwrap_or(&syntax::Budget::default()))?;
    let windows = optional(&written.windows, |written| windows(place, written))?.unwrap_or_default();
    let around = optional(&written.around, |steps| {
        Draft::lower(library, place, steps.node(node), &RESERVED)?.finish(&mut Steps::default())
    });
    let mut around = around?.unwrap_or_default();
    let mut each = Draft::lower(library, per_member, written.each.node(node), &RESERVED)?;
    optional(&written.health, |gate| each.push_health(per_member, gate))?;
    let each = each.finish(&mut around)?;
    let fleet = fleet_name.unwrap_or_else(|| name.to_owned());
    Ok(InPlace { members, last, each, rollout: Rollout { fleet, budget, windows, around } })
}

enum Origin<'a> {
    File(&'a Text),
    Call(Written<'a>),
}

fn members(library: &mut Library, place: Place, node: &Node) -> Result<Source, Problem> {
    let listing: syntax::Listing = match &node.content {
        Content::Map(_) => node.read()?,
        Content::List(_) => {
            let render = |text: &str, span| {
                let template = (!is_literal(text)).then(|| Text { value: text.to_owned(), span });
                optional(&template, |template| Ok(place.fixed(template)?.value))
            };
            let items = node.rewritten(&render)?;
            return listed(
                member::from_items(items.items().unwrap_or_default(), &Shape::default())?,
                node.span,
            );
        }
        Content::Scalar(text, _) => {
            let forms = format!("write `{{file: {text}}}` for a file, or `[{text}]` for one member");
            return Err(node.expected("a list or a map").suggest(forms));
        }
    };
    fn live(choice: Choice<Written<'_>>) -> Choice<Origin<'_>> {
        (choice.0, choice.1.map(|(span, call)| (span, Origin::Call(call))))
    }
    let file = ("file", listing.file.as_ref().map(|path| (path.span, Origin::File(path))));
    let shape = Shape { id: optional(&listing.id, |text| Ok(field_name(&place.fixed(text)?)))? };
    match one_of("source", node.span, [file, live(call::run(&listing.run)), live(call::http(&listing.http))])?
    {
        Origin::File(text) => {
            let path = place.scope.folder.join(place.fixed(text)?.value);
            listed(library.members(&path, text.span, &shape)?, text.span)
        }
        Origin::Call(written) => {
            Ok(Source::Live { call: Calls::new(None).call(place, written, None)?, shape })
        }
    }
}

fn listed(members: Vec<Member>, span: Span) -> Result<Source, Problem> {
    if members.is_empty() {
        return Err(span.problem("this lists no members").suggest("list at least one"));
    }
    Ok(Source::List(members))
}

fn budget(place: Place, fleet: &Fleet, written: &syntax::Budget) -> Result<Budget, Problem> {
    let count =
        |field, default| Ok(optional(field, |text| place.count(text))?.unwrap_or(Count::Number(default)));
    let is_zero = |count| matches!(count, Count::Number(0) | Count::Percent(0));
    let budget = Budget {
        max_unavailable: count(&written.max_unavailable, 1)?,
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
    if let Some(text) = written.max_unavailable.as_ref().filter(|_| is_zero(budget.max_unavailable)) {
        let problem = text.span.problem("with `max_unavailable` at 0, no member could ever be updated");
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
