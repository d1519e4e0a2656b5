//! What a rehearsal knows of the real store's permits: its standing budgets, and the members that are out.

use rollbook_workflows::kinds::{budget::StandingBudget, hand_permit::HandPermit};

use crate::{kinds, parts, prelude::*};

/// The id of the run that stands in for all who have members out.
pub(super) const HOLDER: &str = "others";

/// A member that is out under a permit.
pub struct MemberOut {
    /// Its scope.
    pub scope: String,
    /// Its id.
    pub id: String,
    /// The run that has it out.
    pub holder: String,
}

/// The standing budgets and the permits of a store.
#[derive(Default)]
pub struct StoreLimits {
    /// Each budget with its last good list and its scope, and with no check that only the real world could pass.
    pub budgets: Vec<StandingBudget>,
    /// The members that are out.
    pub out: Vec<MemberOut>,
}

/// The ids that a definition and its children list, each with its scope.
fn listed(definition: &Definition) -> BTreeSet<(&str, &str)> {
    let lists =
        parts::definitions(definition).into_iter().filter_map(|part| kinds::facts(&part.body).fixed_list);
    lists.flat_map(|(scope, members)| members.iter().map(move |member| (scope, member.id.as_str()))).collect()
}

fn ids(budget: &StandingBudget) -> impl Iterator<Item = (&str, &str)> {
    let members = budget.members.fixed_members().unwrap_or_default().iter();
    members.map(|member| (budget.scope.as_deref().unwrap_or_default(), member.id.as_str()))
}

impl StoreLimits {
    /// The budgets that have a member which the definition lists.
    pub(super) fn budgets_met(&self, definition: &Definition) -> Vec<&StandingBudget> {
        let own = listed(definition);
        self.budgets.iter().filter(|budget| ids(budget).any(|id| own.contains(&id))).collect()
    }

    /// The members that are out, and that the definition or one of those budgets lists.
    pub(super) fn out_met(&self, definition: &Definition) -> Vec<&MemberOut> {
        let mut counted = listed(definition);
        counted.extend(self.budgets_met(definition).into_iter().flat_map(ids));
        self.out.iter().filter(|member| counted.contains(&(&member.scope, &member.id))).collect()
    }
}

/// The runs that take these members out, one for each scope.
pub(super) fn holders(out: &[&MemberOut]) -> Vec<Definition> {
    let in_scope = |scope: &String| {
        let members = out.iter().filter(|it| it.scope == *scope).map(|it| it.id.clone()).collect();
        HandPermit { members, scope: scope.clone(), ..HandPermit::default() }.definition()
    };
    BTreeSet::from_iter(out.iter().map(|member| &member.scope)).into_iter().map(in_scope).collect()
}
