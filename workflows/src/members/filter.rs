//! `where`, which says who is in the fleet, and `limit`, which says who of those is changed.

use super::ansible::pattern::HostPattern;
use crate::{
    load::KnownMembers,
    prelude::*,
    syntax::template::{Condition, Root, Variables, budget::WorkBudget, mentions},
};

/// Marks a member that `limit` leaves out.
const OUTSIDE_LIMIT_FIELD: &str = "_is_outside_limit";

/// What narrows a list of members.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Filter {
    /// A condition on the member alone. Those for which it is false are not in the fleet.
    pub condition: Option<Condition>,
    /// An Ansible host pattern. Those that it lacks only count towards the budget.
    pub limit: Option<String>,
}

impl Member {
    pub(crate) fn is_outside_limit(&self) -> bool {
        self.fields.contains_key(OUTSIDE_LIMIT_FIELD)
    }
}

impl Filter {
    pub(super) fn load(
        place: Place,
        source: &Source,
        condition: &Option<Text>,
        limit: &Option<Text>,
    ) -> Result<Self, Problem> {
        let condition = optional(condition, |text| {
            let fleet = KnownMembers::of(source);
            let (checked, _) = Place::new(place.scope, Some(&fleet), place.need).condition(text)?;
            place.check_caller_values(text, true)?;
            let settled = place.scope.with_params(checked.as_str(), true);
            let Some(late) =
                mentions(&settled, true).into_iter().find(|mention| mention.root != Root::Member)
            else {
                return Ok(Condition::new(settled));
            };
            place.scope.note_needed_early(late.root);
            let name = &settled[late.range];
            Err(text.span.problem(format!("`where` cannot use `{name}`, which is not known before the run")))
        })?;
        let limit = optional(limit, |text| {
            let pattern = place.non_empty(text)?.value;
            HostPattern::new(&pattern).map(drop).map_err(|error| text.span.problem(error)).map(|()| pattern)
        })?;
        Ok(Self { condition, limit })
    }

    pub(super) fn apply(&self, mut members: Vec<Member>) -> Result<Vec<Member>, String> {
        if let Some(pattern) = self.limit.as_ref().filter(|_| !members.is_empty()) {
            let matches = HostPattern::new(pattern)?.matches(&members)?;
            for (member, _) in members.iter_mut().zip(matches).filter(|(_, is_match)| !is_match) {
                member.fields.insert(OUTSIDE_LIMIT_FIELD.into(), true.into());
            }
        }
        let Some(condition) = &self.condition else { return Ok(members) };
        let (_budget, params) = (WorkBudget::for_members(members.len()), &BTreeMap::new());
        let judge = |member: Member| {
            let holds = condition.holds(&Variables {
                params,
                member: Some(&member),
                secrets: None,
                steps: &|_| None,
            });
            holds
                .map_err(|error| format!("`where`, for {}: {error}", member.id))
                .map(|holds| holds.then_some(member))
        };
        members.into_iter().map(judge).filter_map(Result::transpose).collect()
    }
}
