//! The part of the ledger that bears on one request: the asker's neighbours and budgets, and who has what out.

use std::sync::Arc;

use rollbook_engine::CheckedNote;

use super::{
    Holder, Ledger, MemberList, Need, OutElsewhere, Outage, Outside, PermitCache, PermitRequest, PermitState,
    ledger::{HeldPermit, version_key},
    request::Seen,
    standing::LoadedBudget,
};
use crate::prelude::*;

/// The part of the ledger that bears on one request.
pub(super) struct View<'a, O> {
    pub request: &'a PermitRequest,
    pub ledger: &'a Ledger,
    pub outside: &'a O,
    pub cache: &'a PermitCache,
    /// The ids that are asked for.
    pub wanted: Vec<&'a str>,
    /// The holders whose lists overlap the asker's, with those lists.
    pub neighbours: BTreeMap<&'a str, (&'a Holder, Arc<MemberList>)>,
    /// The standing budgets of the scope, each with whether it has members of the asker's list.
    pub budgets: Vec<(Arc<LoadedBudget>, bool)>,
    /// The permits of the scope.
    pub permits: Vec<HeldPermit<'a>>,
    /// The permits of the `permit run` that the asker was started under.
    covering: Vec<HeldPermit<'a>>,
    /// The asker's list, unless nobody else is in its scope.
    pub own_list: Arc<MemberList>,
    pub seen: Seen,
}

impl<'a, O: Outside> View<'a, O> {
    pub async fn new(
        request: &'a PermitRequest,
        ledger: &'a Ledger,
        outside: &'a O,
        cache: &'a PermitCache,
    ) -> Result<Option<Self>, String> {
        let (own, may_write) = (&request.holder, request.planned.is_none());
        let is_other = |(key, it): &(&String, &Holder)| {
            it.scope == own.scope && **key != request.key && (it.team.is_none() || it.team != own.team)
        };
        let others: Vec<_> = ledger.holders.iter().filter(is_other).collect();
        let budgets: Vec<_> = ledger.budgets.iter().filter(|(_, it)| it.scope == own.scope).collect();
        let own_list = match &request.planned {
            Some(list) => Some(list.clone()),
            None if others.is_empty() && budgets.is_empty() => Some(Arc::default()),
            None => cache.list(&own.list, outside).await?,
        };
        let Some(own_list) = own_list else { return Ok(None) };
        let mut view = Self {
            request,
            ledger,
            outside,
            cache,
            wanted: request.waiter.members.iter().map(String::as_str).collect(),
            neighbours: BTreeMap::new(),
            budgets: Vec::new(),
            permits: ledger.permits().filter(|it| it.holder.scope == own.scope).collect(),
            covering: ledger.covering(own.under.as_deref()),
            own_list,
            seen: Seen { version: ledger.version_of(&version_key(&request.key)), ..Seen::default() },
        };
        let overlaps = |name: String, list: &MemberList| match &request.planned {
            Some(planned) => planned.overlaps(list),
            None => cache.overlap([own.list.clone(), name], [&view.own_list, list]),
        };
        for (key, holder) in others {
            if may_write && cache.known_overlap(&[own.list.clone(), holder.list.clone()]) == Some(false) {
                continue;
            }
            let Some(list) = cache.list(&holder.list, outside).await? else { return Ok(None) };
            if overlaps(holder.list.clone(), &list) {
                view.neighbours.insert(key, (holder, list));
            }
        }
        // A neighbour without a version may be taking members without asking, so this reading cannot be trusted.
        let unaware = view.neighbours.keys().filter(|key| ledger.version_of(&version_key(key)) == 0);
        let alerts: Vec<CheckedNote> = unaware.flat_map(|key| ledger.alert(key)).collect();
        if may_write && !alerts.is_empty() {
            return outside.write(&alerts).await.map(|_| None);
        }
        for (name, _) in budgets {
            let Some(budget) = LoadedBudget::load(name, ledger, may_write, outside, cache).await? else {
                return Ok(None);
            };
            let overlaps = overlaps(budget.list_name(), &budget.list);
            view.budgets.push((budget, overlaps));
        }
        let mut out = BTreeMap::new();
        for held in view.of_others().filter(|it| view.own_list.contains(&it.permit.id)) {
            let how = view.how_out(held);
            out.entry(held.permit.id.clone())
                .and_modify(|it: &mut OutElsewhere| *it = how.max(*it))
                .or_insert(how);
        }
        view.seen.out = out;
        if request.need == Need::Release {
            let heirs = view.of_others().filter(|it| it.permit.state == PermitState::HandingBack);
            view.seen.awaited = heirs.map(|it| it.permit.id.clone()).collect();
        }
        Ok(Some(view))
    }

    pub fn of_others(&self) -> impl Iterator<Item = &HeldPermit<'a>> {
        self.permits.iter().filter(|it| self.neighbours.contains_key(it.key))
    }

    pub fn how_out(&self, held: &HeldPermit) -> OutElsewhere {
        let is_shared = self.request.waiter.within.contains(&held.resource())
            || self.covering.iter().any(|it| it.key == held.key);
        match held.permit.state {
            _ if is_shared => OutElsewhere::Shared,
            PermitState::Left if self.request.can_inherit => OutElsewhere::Left,
            _ => OutElsewhere::Busy,
        }
    }

    pub fn out(&self) -> BTreeSet<&'a str> {
        self.permits.iter().map(|it| it.permit.id.as_str()).collect()
    }

    /// The permit that the asker already has for a member that it asks for.
    pub fn asked_permit(&self) -> Option<&HeldPermit<'a>> {
        self.permits.iter().find(|it| it.key == self.request.key && self.wanted.contains(&&*it.permit.id))
    }

    /// The members that count as out while no member is down. Members that have their permits, and stand still, do
    /// not keep each other from going on, since they would wait for each other for ever under a budget that came later.
    pub fn out_unless_standing_still(&self) -> BTreeSet<&'a str> {
        let asker = self.asked_permit();
        let gives_way = |it: &HeldPermit| {
            let is_of_live_run = !it.holder.is_by_hand() && it.permit.state != PermitState::Left;
            is_of_live_run
                && it.permit.state.stands_still()
                && asker.is_some_and(|asker| it.permit.outage <= asker.permit.outage)
        };
        self.permits.iter().filter(|it| !gives_way(it)).map(|it| it.permit.id.as_str()).collect()
    }

    /// True if the member's permits are held, but no holder can tell that it is out of service.
    fn may_be_serving(&self, id: &str) -> bool {
        let is_doubtful = |it: &HeldPermit| {
            let is_resuming = self.request.need == Need::GoOn && it.key == self.request.key;
            let is_given_up =
                matches!(it.permit.state, PermitState::Left | PermitState::Failed | PermitState::Stranded);
            (is_resuming || is_given_up) && it.permit.outage != Outage::Certain
        };
        matches!(self.request.need, Need::Take | Need::GoOn)
            && self.permits.iter().filter(|it| it.permit.id == id).all(is_doubtful)
    }

    /// The members that are asked for and are not out already. One that goes on after a wait is checked as if new.
    pub fn newly_out(&self) -> Vec<&'a str> {
        let out = self.out();
        let is_new = |id: &&str| match self.request.need {
            Need::GoOn => !self.seen.out.contains_key(*id) || self.may_be_serving(id),
            _ => !out.contains(id) || self.may_be_serving(id),
        };
        self.wanted.iter().copied().filter(is_new).collect()
    }

    /// The standing budgets that have one of these members.
    pub fn budgets_of(&self, members: &[&str]) -> Vec<&LoadedBudget> {
        let budgets = self.budgets.iter().map(|(budget, _)| &**budget);
        budgets.filter(|budget| members.iter().any(|id| budget.may_have(id))).collect()
    }

    pub fn subject(&self) -> String {
        some_of(self.request.waiter.members.iter())
    }

    /// The permits of the members for which `is_meant` holds, without the asker's own on those that it asks for,
    /// and without those that have been inherited.
    pub fn permits_of(&self, is_meant: impl Fn(&str) -> bool) -> Vec<HeldPermit<'a>> {
        let is_asked =
            |it: &HeldPermit| it.key == self.request.key && self.wanted.contains(&it.permit.id.as_str());
        let is_inherited = |it: &HeldPermit| {
            let is_heir =
                |heir: &HeldPermit| heir.permit.id == it.permit.id && heir.permit.state != PermitState::Left;
            it.permit.state == PermitState::Left && self.permits.iter().any(is_heir)
        };
        let is_named = |it: &HeldPermit| is_meant(&it.permit.id) && !is_asked(it) && !is_inherited(it);
        self.permits.iter().copied().filter(is_named).collect()
    }

    pub fn others_on_wanted(&self) -> impl Iterator<Item = &HeldPermit<'a>> {
        self.of_others().filter(|it| self.wanted.contains(&it.permit.id.as_str()))
    }
}
