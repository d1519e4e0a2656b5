//! Whether the limits that bind a request have room for it: the standing budgets', the neighbours' and the asker's own.

use super::{
    Holder, Limit, MemberList, Need, OutElsewhere, Outside,
    ledger::{HeldPermit, Outage},
    view::View,
};
use crate::prelude::*;

/// Members, by their ids in their scope.
type Ids<'a> = BTreeSet<&'a str>;

/// A limit that has no room for the members that are asked for.
pub(super) struct FullLimit<'a> {
    /// Whose limit it is and what it allows, in words.
    pub description: String,
    /// The permits that count against it.
    pub blockers: Vec<HeldPermit<'a>>,
    /// True for a standing budget's limit, which does not count the members that rollouts have seen down.
    pub is_standing: bool,
}

/// A limit, and the members that it is about.
struct Binding<'a, 'b> {
    /// Whose limit it is, in words.
    owner: String,
    limit: &'b Limit,
    list: &'b MemberList,
    /// The rollout whose budget this is. A standing budget has none.
    holder: Option<&'a Holder>,
}

impl<'a, O: Outside> View<'a, O> {
    /// The first limit that the members which are out leave no room in.
    pub(super) fn limit_in_the_way(&self) -> Option<FullLimit<'a>> {
        let wanted = self.newly_out();
        self.full_standing_budget(&wanted)
            .or_else(|| self.full_budget_of_neighbour(&wanted))
            .or_else(|| self.full_own_budget(&wanted))
    }

    /// The permit of the member that is to go on after a wait for a person, if it may still be in service.
    pub(super) fn resuming_in_service(&self) -> Option<&HeldPermit<'a>> {
        self.asked_permit()
            .filter(|it| self.request.need == Need::GoOn && it.permit.outage != Outage::Certain)
    }

    fn full_standing_budget(&self, wanted: &[&'a str]) -> Option<FullLimit<'a>> {
        self.budgets_of(wanted).into_iter().filter(|budget| budget.error.is_none()).find_map(|budget| {
            let owner = format!("budget {}", budget.name);
            self.lacks_room(
                &Binding { owner, limit: &budget.limit, list: &budget.list, holder: None },
                wanted,
            )
        })
    }

    /// A neighbour's budget only binds others while that neighbour has a member out.
    fn full_budget_of_neighbour(&self, wanted: &[&'a str]) -> Option<FullLimit<'a>> {
        // A member that has waited for a person may still be serving, and a neighbour may have begun meanwhile.
        if self.request.need != Need::Take && self.resuming_in_service().is_none() {
            return None;
        }
        let has_member_out = |key: &str| self.permits.iter().any(|it| it.key == key);
        self.neighbours.iter().filter(|(key, _)| has_member_out(key)).find_map(|(_, (holder, list))| {
            self.full_budget_of(holder, format!("the budget of run {}", holder.run), list, wanted)
        })
    }

    fn full_own_budget(&self, wanted: &[&'a str]) -> Option<FullLimit<'a>> {
        let request = self.request;
        match &request.lacks_room {
            Some(limit) if request.seen.as_ref().is_some_and(|seen| seen.out == self.seen.out) => {
                Some(FullLimit {
                    description: format!("this run's own budget has no room ({limit})"),
                    blockers: self.permits_of(|id| self.own_list.contains(id)),
                    is_standing: false,
                })
            }
            // The asker takes a member with a hold to be out already, and has not counted it.
            _ if wanted.iter().any(|id| self.seen.out.contains_key(*id)) => {
                self.full_budget_of(&request.holder, "this run's own budget".into(), &self.own_list, wanted)
            }
            _ => None,
        }
    }

    fn full_budget_of(
        &self,
        holder: &'a Holder,
        owner: String,
        list: &MemberList,
        wanted: &[&'a str],
    ) -> Option<FullLimit<'a>> {
        let binding = Binding { owner, limit: holder.limit.as_ref()?, list, holder: Some(holder) };
        let mut full = self.lacks_room(&binding, wanted)?;
        if !holder.down.is_empty() {
            full.description += &format!("; down: {}", some_of(holder.down.iter()));
        }
        Some(full)
    }

    /// Members that stand still give way to only one member at a time, so to none while another is at work.
    fn lacks_room(&self, binding: &Binding<'a, '_>, wanted: &[&'a str]) -> Option<FullLimit<'a>> {
        let full = self.lacks_room_beside(self.out(), binding, wanted)?;
        if full.blockers.iter().any(|held| self.is_at_work(held)) {
            return Some(full);
        }
        self.lacks_room_beside(self.out_unless_standing_still(), binding, wanted)
    }

    /// The permit of the asker's parent is at work only through the asker.
    fn is_at_work(&self, held: &HeldPermit) -> bool {
        !held.permit.state.stands_still()
            && !held.holder.is_by_hand()
            && self.how_out(held) != OutElsewhere::Shared
    }

    fn lacks_room_beside(
        &self,
        mut unavailable: Ids<'a>,
        binding: &Binding<'a, '_>,
        wanted: &[&'a str],
    ) -> Option<FullLimit<'a>> {
        if let Some(holder) = binding.holder {
            unavailable.extend(holder.down.iter().map(String::as_str));
            unavailable.retain(|id| !self.has_given_up(holder, id));
        }
        let excess = binding.limit.excess(binding.list, &unavailable, wanted)?;
        Some(FullLimit {
            description: format!("{} has no room ({})", binding.owner, excess.limit),
            blockers: self.permits_of(|id| excess.counted.contains(id)),
            is_standing: binding.holder.is_none(),
        })
    }

    /// What a person has told a later run of a fleet also goes for the runs of that fleet that have ended.
    fn has_given_up(&self, holder: &Holder, id: &str) -> bool {
        let asker = &self.request.holder;
        holder.skipped.contains(id) || holder.fleet == asker.fleet && asker.skipped.contains(id)
    }
}
