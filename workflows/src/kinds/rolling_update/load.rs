//! A rolling update as users write it, and its loader.

use super::{InPlace, PREPARE, Preparation};
use crate::{
    definition::OnFailure,
    guards::{GuardedMembers, WrittenGuards},
    kinds::group::{self, WrittenGroup},
    kubernetes,
    load::{KnownMembers, assemble},
    members::{self, WrittenMembers},
    prelude::*,
    rollout::{AROUND, HEALTH_STEP, RolloutSettings, WrittenBudget, WrittenRollout, WrittenWindow, rollout},
    steps::{
        Calls, ONLY_IF_STEP, OnlyIf, REQUEST_TIMEOUT, Recheck, UncheckedSteps, WrittenGate, WrittenProbe,
        WrittenSsh, WrittenSteps, one_of,
    },
    syntax::{forms::Later, template::Need},
};

const RESERVED: [&str; 2] = [HEALTH_STEP, AROUND];

/// How many members are prepared at once, unless the definition says.
const PARALLEL_MEMBERS: u32 = 64;

document! {
    "rolling-update", "RollingUpdate",
    /// Changes `members` where they stand, or replaces the members of a `group`, a few at a time.
    pub struct WrittenRollingUpdate {
        /// What follows more failures than the budget tolerates. By default the run pauses.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a member.
        pub ssh: Option<Spanned<WrittenSsh>>,
        /// Runs every command over ssh through `sudo`: `true` for root, or a user.
        pub sudo: Option<Text>,
        /// What it locks against other runs. By default, its name.
        pub fleet: Option<Text>,
        /// Keeps its members apart from others with the same ids. By default an id names one machine in the whole store.
        pub scope: Option<Text>,
        /// A list of ids or of maps with an id, or where to get one.
        pub members: Option<WrittenMembers>,
        /// In place of `members` and `each`: instances that are replaced, not changed.
        pub group: Option<Later<WrittenGroup>>,
        /// With `group`: keep supervising it, and look this often.
        pub every: Option<Text>,
        /// A condition. Members for which it holds wait for all the others.
        pub last: Option<Text>,
        /// How many members may be down, and may fail.
        pub budget: Option<WrittenBudget>,
        /// Checks of the whole service, by name. They stop a release that passes `health` and is bad all the same.
        pub guards: Option<WrittenGuards>,
        /// When members may be taken. By default, at any time.
        pub windows: Option<Spanned<Vec<WrittenWindow>>>,
        /// Steps before the first member. Their holds are released at the end, and between windows.
        pub around: Option<WrittenSteps>,
        /// With `members`: a read-only check of each one. Success means go, and exit status 1 that it needs nothing.
        pub only_if: Option<Spanned<Short<WrittenProbe>>>,
        /// With `members`: steps that disrupt nothing, run on all that are needed before the first is taken.
        pub prepare: Option<WrittenSteps>,
        /// How many members `only_if` and `prepare` run on at once. By default, 64.
        pub max_parallel: Option<Text>,
        /// With `members`: the steps for each one.
        pub each: Option<WrittenSteps>,
        /// The gate that a member must pass after its steps, or once it is created.
        pub health: Option<Spanned<WrittenGate>>,
    }
}

pub fn load_document(
    library: &mut Library,
    document: &Document,
    includer: &Includer,
) -> Result<Definition, Problem> {
    let node = &document.node;
    let written: WrittenRollingUpdate = node.read()?;
    assemble(library, &header!(written), document, includer, |library, place, name| {
        let members = written.members.as_ref().map(|field| (field.span(), field.node(node)));
        let group = written.group.as_ref().map(|field| (field.span(), field.node(node)));
        let fleet = one_of("fleet to update", node.span, [("members", members), ("group", group)])?;
        if written.only_if.is_none() && written.prepare.is_none() {
            let reason = "it goes with `only_if` or `prepare`; `budget.max_unavailable` says how many are updated at once";
            refuse("max_parallel", written.max_parallel.as_ref().map(|text| text.span), reason)?;
        }
        if group.is_some() {
            let reason = "a group's instances are replaced, not changed";
            refuse("only_if", written.only_if.as_ref().map(|check| check.span), reason)?;
            refuse("prepare", written.prepare.as_ref().map(|steps| steps.span()), reason)?;
            let after_update =
                written.health.as_ref().and_then(|gate| Some(gate.after_update.as_ref()?.span));
            refuse(
                "after_update",
                after_update,
                "a group must know whether its present instances are healthy",
            )?;
        }
        Ok(match group {
            Some(_) => Body::Group(group::load(library, place, name, &written, node, fleet)?.into()),
            None => Body::InPlace(in_place(library, place, name, &written, node, fleet)?.into()),
        })
    })
}

/// Loads the update at `node`, whose `members` are at `members_node`.
fn in_place(
    library: &mut Library,
    place: Place,
    name: &str,
    written: &WrittenRollingUpdate,
    node: &Node,
    members_node: &Node,
) -> Result<InPlace, Problem> {
    let surge = written.budget.as_ref().and_then(|budget| budget.max_surge.as_ref());
    refuse("max_surge", surge.map(|text| text.span), "only a `group` has instances created for it")?;
    refuse("every", written.every.as_ref().map(|text| text.span), "only a `group` is supervised")?;
    if written.each.is_none() {
        refuse_without_each(written, node)?;
    }
    let mut members = members::load_with_limit(library, place, members_node)?;
    let fleet = KnownMembers::of(&members);
    // Where nothing is disrupted, a fault in one member's fields is only that member's failure.
    let need = if written.each.is_some() { place.need } else { place.need.max(Need::Sometimes) };
    let per_member = Place::new(place.scope, Some(&fleet), need);

    let last = optional(&written.last, |text| Ok(per_member.condition(text)?.0))?;
    let mut rollout = rollout(library, place, name, &fleet, written.into(), node, &RESERVED)?;
    let only_if = optional(&written.only_if, |check| Ok((only_if(per_member, check)?, check.span)))?;
    let preparation = preparation(library, per_member, written, node, &rollout, only_if.clone())?;
    let reserved = [&RESERVED[..], preparation.as_ref().map_or(&[], |_| &[PREPARE, ONLY_IF_STEP])].concat();
    let each = optional(&written.each, |each| {
        UncheckedSteps::load(library, per_member, each.node(node), &reserved)
    })?;
    let mut each = each.unwrap_or_default();
    if let Some((check, span)) = only_if.filter(|_| written.each.is_some()) {
        each.put_only_if_first(Action::Recheck(Recheck(check)), span);
    }
    optional(&written.health, |gate| each.push_health(per_member, gate))?;
    let after_update = written.health.as_ref().and_then(|gate| gate.after_update.as_ref());
    rollout.after_update = after_update.map_or(Ok(false), |text| place.flag(text))?;
    if written.health.is_none() && written.each.is_some() && members.nodes().is_some() {
        each.push_gate(kubernetes::health(REQUEST_TIMEOUT), members_node.span, Vec::new());
    }
    let each = each.finish(&mut rollout.around)?;
    let host_fields = fleet.host_fields.take();
    // A schedule outlasts its list of hosts: new ones must be changed, and those that have left must not be.
    if place.scope.is_scheduled && library.reading != crate::load::Reading::ToRehearse {
        members = members::reread(library, place, members_node, members)?;
    }
    if let Source::Live { shape, .. } = members.whole_mut() {
        shape.host_fields = host_fields;
    }
    Ok(InPlace { members, last, each, rollout, preparation })
}

/// An update that only prepares takes no member, so nothing about taking them has a meaning.
fn refuse_without_each(written: &WrittenRollingUpdate, node: &Node) -> Result<(), Problem> {
    if written.prepare.is_none() {
        return Err(node.span.problem("`each` is missing").suggest("add `each:`"));
    }
    let of_budget = node
        .get("budget")
        .and_then(Node::entries)
        .unwrap_or_default()
        .iter()
        .filter(|it| &*it.key != "max_failures");
    let is_about_taking =
        |key: &str| ["health", "windows", "around", "last", "scope", "guards"].contains(&key);
    let of_update = node.entries().unwrap_or_default().iter().filter(|it| is_about_taking(&it.key));
    let reason = "without `each`, no member is taken out of service";
    of_update.chain(of_budget).try_for_each(|entry| refuse(&entry.key, Some(entry.key_span), reason))
}

fn only_if(place: Place, check: &Spanned<Short<WrittenProbe>>) -> Result<OnlyIf, Problem> {
    let Short::Map(map) = &check.value else {
        let problem = check.span.problem("bare text here does not say where it runs");
        return Err(
            problem.suggest("write `{ssh: COMMAND}` for each member, or `{run: COMMAND}` for this host")
        );
    };
    Calls::default().probe(place, map, check.span, None).map(OnlyIf)
}

fn preparation(
    library: &mut Library,
    place: Place,
    written: &WrittenRollingUpdate,
    node: &Node,
    update: &RolloutSettings,
    only_if: Option<(OnlyIf, Span)>,
) -> Result<Option<Preparation>, Problem> {
    if written.only_if.is_none() && written.prepare.is_none() {
        return Ok(None);
    }
    let reserved = [HEALTH_STEP, AROUND, ONLY_IF_STEP];
    let steps = optional(&written.prepare, |steps| {
        UncheckedSteps::load(library, place, steps.node(node), &reserved)
    })?;
    let mut steps = steps.unwrap_or_default();
    steps.restrict_to_preparation()?;
    if let Some((check, span)) = only_if {
        steps.put_only_if_first(Action::OnlyIf(check), span);
    }
    let max_parallel =
        optional(&written.max_parallel, |text| place.positive(text))?.unwrap_or(PARALLEL_MEMBERS) as usize;
    let mut settings = RolloutSettings::with_max_unavailable(update.fleet.clone(), 1);
    settings.budget.max_failures = update.budget.max_failures;
    Ok(Some(Preparation { steps: steps.finish(&mut Steps::default())?, max_parallel, settings }))
}

impl<'a> From<&'a WrittenRollingUpdate> for WrittenRollout<'a> {
    fn from(
        WrittenRollingUpdate { fleet, scope, budget, windows, around, guards, group, .. }: &'a WrittenRollingUpdate,
    ) -> Self {
        let guarded = if group.is_some() { GuardedMembers::Created } else { GuardedMembers::Updated };
        Self { fleet, scope, budget, windows, around, guards, guarded }
    }
}
