//! A rolling update as users write it, and its loader.

use super::InPlace;
use crate::{
    definition::OnFailure,
    kinds::group::{self, WrittenGroup},
    kubernetes,
    load::{KnownMembers, assemble},
    members::{self, WrittenMembers},
    prelude::*,
    rollout::{AROUND, HEALTH_STEP, WrittenBudget, WrittenRollout, WrittenWindow, rollout},
    steps::{REQUEST_TIMEOUT, UncheckedSteps, WrittenGate, WrittenSsh, WrittenSteps, one_of},
    syntax::forms::Later,
};

const RESERVED: [&str; 2] = [HEALTH_STEP, AROUND];

document! {
    "rolling-update", "RollingUpdate",
    /// Changes `members` where they stand, or replaces the members of a `group`, a few at a time.
    pub struct WrittenRollingUpdate {
        /// What follows more failures than the budget tolerates. By default the run pauses.
        pub on_failure: Option<OnFailure>,
        /// How `ssh` and `reboot` reach a member.
        pub ssh: Option<Spanned<WrittenSsh>>,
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
        /// When members may be taken. By default, at any time.
        pub windows: Option<Spanned<Vec<WrittenWindow>>>,
        /// Steps before the first member. Their holds are released at the end, and between windows.
        pub around: Option<WrittenSteps>,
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
    assemble(&header!(written), document, includer, |place, name| {
        let members = written.members.as_ref().map(|field| (field.span(), field.node(node)));
        let group = written.group.as_ref().map(|field| (field.span(), field.node(node)));
        let fleet = one_of("fleet to update", node.span, [("members", members), ("group", group)])?;
        if group.is_some() {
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
    let no_steps = || node.span.problem("`each` is missing").suggest("add `each:`");
    let each = written.each.as_ref().ok_or_else(no_steps)?;
    let mut members = members::load(library, place, members_node)?;
    let fleet = KnownMembers::of(&members);
    let per_member = Place::new(place.scope, Some(&fleet), place.need);

    let last = optional(&written.last, |text| Ok(per_member.condition(text)?.0))?;
    let mut rollout = rollout(library, place, name, &fleet, written.into(), node, &RESERVED)?;
    let mut each = UncheckedSteps::load(library, per_member, each.node(node), &RESERVED)?;
    optional(&written.health, |gate| each.push_health(per_member, gate))?;
    let after_update = written.health.as_ref().and_then(|gate| gate.after_update.as_ref());
    rollout.after_update = after_update.map_or(Ok(false), |text| place.flag(text))?;
    if written.health.is_none() && members.nodes().is_some() {
        each.push_gate(kubernetes::health(REQUEST_TIMEOUT), members_node.span, Vec::new());
    }
    let each = each.finish(&mut rollout.around)?;
    let host_fields = fleet.host_fields.take();
    if let Source::Live { shape, .. } = &mut members {
        shape.host_fields = host_fields;
    }
    Ok(InPlace { members, last, each, rollout })
}

impl<'a> From<&'a WrittenRollingUpdate> for WrittenRollout<'a> {
    fn from(
        WrittenRollingUpdate { fleet, scope, budget, windows, around, .. }: &'a WrittenRollingUpdate,
    ) -> Self {
        Self { fleet, scope, budget, windows, around }
    }
}
