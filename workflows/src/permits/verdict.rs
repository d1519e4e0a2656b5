//! The verdict on a request for permits. It names the first of these that stands in the way:
//!
//! | | Obstacle | Ends when |
//! |---|---|---|
//! | 1 | a freeze | it is lifted, or broken for this run |
//! | 2 | another holder has the member | that gives it back |
//! | 3 | an ended run of another fleet left a hold on it; for a rollback, another run has changed it | a person approves |
//! | 4 | the members that are out use up the limit of a standing budget | one of those returns |
//! | 5 | or that of a neighbour that has a member out, or the asker's own | the same |
//! | 6 | a standing budget's checks: its list, its `health`, its `allow` | they pass |
//! | 7 | an earlier waiter can be served | it has been |
//!
//! A member that is out already passes 4 to 7: the asker shares its permit, or inherits a hold that is certainly in force.

use super::{
    Change, Need, Obstacle, OutElsewhere, Outside, PermitRequest, PermitState, Verdict, budget_notes,
    checks::{Checked, Checks},
    ledger::{HeldPermit, Outage, Version, Waiter, version_key},
    queue::{Cycle, find_cycle},
    room::FullLimit,
    view::View,
};
use crate::{limits::SMALL_FLEET, prelude::*, run::parse};

impl<'a, O: Outside> View<'a, O> {
    /// Decides the request, and fills in the asker's place in the queue.
    pub async fn verdict(&self, waiter: &mut Waiter, checks: &mut Checks) -> Result<Option<Verdict>, String> {
        let request = self.request;
        let freeze = request.freezes.first(&self.ledger.freezes, self.outside.wall_clock());
        let has_budget = self.budgets.iter().any(|(budget, overlaps)| *overlaps || budget.is_live());
        if self.neighbours.is_empty() && !has_budget && freeze.is_none() && !waiter.is_rollback {
            return Ok(Some(Verdict::Alone));
        }
        if request.need == Need::Look {
            return Ok(Some(Verdict::Ready));
        }
        if let Some(freeze) = freeze.filter(|_| !request.ignores_freeze) {
            let obstacle = Obstacle {
                reason: freeze.describe(),
                needs_person: true,
                freeze: Some(freeze),
                ..Obstacle::default()
            };
            return Ok(Some(Verdict::Wait(obstacle)));
        }
        let holders = self.holders_in_the_way();
        if !holders.is_empty() {
            return self.wait_for(None, &holders, waiter).await.map(Some);
        }
        if let Some((reason, fixes)) = self.question().await? {
            let obstacle =
                Obstacle { reason, fixes, needs_person: true, is_question: true, ..Obstacle::default() };
            return Ok(Some(Verdict::Wait(obstacle)));
        }
        if let Some(limit) = self.limit_in_the_way() {
            return self.wait_for(Some(&limit), &limit.blockers, waiter).await.map(Some);
        }
        let is_final =
            request.planned.is_some() || request.is_final && request.seen.as_ref() == Some(&self.seen);
        let wanted = self.newly_out();
        for budget in self
            .budgets_of(&wanted)
            .into_iter()
            .filter(|budget| is_final || request.refused.is_some() || budget.has_slow_gate())
        {
            let version = self.ledger.version_of(&version_key(&budget_notes(&budget.name).owner));
            let out: BTreeSet<String> =
                self.out().into_iter().filter(|id| budget.list.contains(id)).map(Into::into).collect();
            let Some(checked) = checks.get(&budget.name).filter(|it| it.version == version && it.out == out)
            else {
                let (health, refusal) = self.check(budget, &wanted).await;
                checks.insert(budget.name.clone(), Checked { version, out, health, refusal });
                return Ok(None);
            };
            if let Some((obstacle, counted)) = &checked.refusal {
                waiter.down =
                    checked.health.down.keys().filter(|id| counted.contains(*id)).cloned().collect();
                let blockers = self.permits_of(|id| counted.contains(id));
                let mut obstacle = obstacle.clone();
                obstacle.needs_person &= self.need_person(&blockers).await;
                obstacle.reason = self.reason(&blockers, Some(&obstacle.reason));
                waiter.blockers = blockers.iter().map(|it| (it.resource(), it.permit.since)).collect();
                return Ok(Some(Verdict::Wait(obstacle)));
            }
        }
        waiter.is_ready = true;
        if let Some(run) = self.earlier_waiter(&wanted, checks).await {
            let reason = format!("{} must wait for run {run}, which asked first", self.subject());
            let fixes = vec![format!("rollbook status {run}")];
            return Ok(Some(Verdict::Wait(Obstacle {
                reason,
                fixes,
                is_brief: true,
                ..Obstacle::default()
            })));
        }
        Ok(Some(if is_final { self.grant(&wanted, checks) } else { Verdict::Ready }))
    }

    /// Why the asker must wait. The holders come first, since a list of runs shows only the start of this.
    fn reason(&self, blockers: &[HeldPermit], limit: Option<&str>) -> String {
        const SHOWN: usize = 5;
        let more =
            (blockers.len() > SHOWN).then(|| format!("{} more are out of service", blockers.len() - SHOWN));
        let holders = blockers.iter().take(SHOWN).map(HeldPermit::describe).chain(more);
        let causes = Vec::from_iter(holders.chain(limit.map(str::to_owned)));
        format!("{} must wait, because {}", self.subject(), causes.join(", and "))
    }

    fn holders_in_the_way(&self) -> Vec<HeldPermit<'a>> {
        let need = self.request.need;
        let is_in_the_way = |it: &&HeldPermit| {
            let is_handing_back = |it: &HeldPermit| it.permit.state == PermitState::HandingBack;
            // The heir has found the member healthy, and waits for this release.
            let awaits_release = need == Need::Release
                && self.others_on_wanted().any(is_handing_back)
                && (is_handing_back(it) || it.permit.state.stands_still());
            need != Need::GoOn && self.how_out(it) == OutElsewhere::Busy && !awaits_release
        };
        self.others_on_wanted().filter(is_in_the_way).copied().collect()
    }

    /// What a person must approve before the member is taken, if anything, and what else they can do.
    async fn question(&self) -> Result<Option<(String, Vec<String>)>, String> {
        let PermitRequest { holder, need: Need::Take, is_approved: false, changed, .. } = self.request else {
            return Ok(None);
        };
        let is_foreign =
            |it: &&HeldPermit| self.how_out(it) == OutElsewhere::Left && it.holder.fleet != holder.fleet;
        if let Some(held) = self.others_on_wanted().find(is_foreign) {
            let hold = held.describe();
            let question =
                format!("{hold}; should this run take it over, and release that hold once it is healthy?");
            return Ok(Some((question, vec![held.fix(), held.fix() + " --forget"])));
        }
        let Some((id, changed)) = self.wanted.first().zip(*changed) else { return Ok(None) };
        // The fleet's lock has already refused a rollback after a later run of the same fleet.
        for (fleet, (_, text)) in self.outside.notes(&Change::prefix(&holder.scope, id)).await? {
            let Change { run, time, .. } = parse(&fleet, &text)?;
            if Some(fleet) != holder.fleet && run != holder.run && time > changed {
                let question = format!(
                    "run {run} has changed {id} since this run did; should it be rolled back anyway?"
                );
                return Ok(Some((question, Vec::new())));
            }
        }
        Ok(None)
    }

    /// True if another run is waiting for this permit.
    fn is_awaited(&self, held: &HeldPermit) -> bool {
        let mut others = self.ledger.waiters.iter().filter(|(key, _)| **key != self.request.key);
        others.any(|(_, waiter)| waiter.blockers.contains_key(&held.resource()))
    }

    async fn need_person(&self, blockers: &[HeldPermit<'_>]) -> bool {
        for held in blockers {
            let is_stuck = held.key == self.request.key && held.permit.state.lasts_while_holder_waits();
            if !is_stuck && !held.needs_person(self.outside, self.cache).await {
                return false;
            }
        }
        true
    }

    async fn wait_for(
        &self,
        limit: Option<&FullLimit<'_>>,
        blockers: &[HeldPermit<'_>],
        waiter: &mut Waiter,
    ) -> Result<Verdict, String> {
        waiter.blockers = blockers.iter().map(|it| (it.resource(), it.permit.since)).collect();
        let mut reason = self.reason(blockers, limit.map(|it| it.description.as_str()));
        let cycle = find_cycle(self.request, waiter, self.ledger, self.outside).await?;
        if cycle == Some(Cycle::Deadlock) {
            return Ok(Verdict::Deadlock(format!(
                "{reason}. That is a deadlock, because the other run waits for this one"
            )));
        }
        let needs_person = cycle.is_some() || self.need_person(blockers).await;
        let awaited = self.resuming_in_service().filter(|own| needs_person && self.is_awaited(own));
        // A skip would leave a member that has been disrupted half done, and no budget would count it.
        let skippable = awaited.filter(|own| own.permit.outage == Outage::NotBegun);
        if let Some(id) = awaited.map(|own| &own.permit.id) {
            reason += &format!(". Another run is waiting for {id}, so bring one of those members back");
        }
        if let Some(id) = skippable.map(|own| &own.permit.id) {
            reason += &format!(", or skip {id}, which has not been taken down yet");
        }
        let fixes = ways_out(blockers, skippable);
        let keeps_another_waiting =
            || self.permits.iter().any(|it| it.key == self.request.key && self.is_awaited(it));
        let counts_down = !self.request.holder.down.is_empty()
            && (limit.is_some_and(|it| !it.is_standing) || keeps_another_waiting());
        Ok(Verdict::Wait(Obstacle { reason, fixes, counts_down, needs_person, ..Obstacle::default() }))
    }

    /// The run of a waiter that competes with the asker, goes before it, and might be served now.
    async fn earlier_waiter(&self, wanted: &[&str], checks: &Checks) -> Option<&'a str> {
        let (request, budgets) = (self.request, self.budgets_of(wanted));
        if wanted.is_empty() || request.need != Need::Take || request.planned.is_some() {
            return None;
        }
        for (key, waiter) in &self.ledger.waiters {
            let Some(holder) = self.ledger.holders.get(key).filter(|it| it.scope == request.holder.scope)
            else {
                continue;
            };
            let shared =
                budgets.iter().filter(|budget| waiter.members.iter().any(|id| budget.list.contains(id)));
            let shared: Vec<_> = shared.collect();
            let has_recovered = |checked: &Checked| {
                !waiter.down.is_empty() && waiter.down.iter().all(|id| !checked.health.down.contains_key(id))
            };
            let may_be_served = waiter.may_be_served(self.ledger)
                || shared.iter().filter_map(|budget| checks.get(&budget.name)).any(has_recovered);
            let competes = self.neighbours.contains_key(key.as_str()) || !shared.is_empty();
            if competes
                && may_be_served
                && waiter.rank(key) < request.waiter.rank(&request.key)
                && self
                    .outside
                    .run(&holder.run)
                    .await
                    .is_some_and(|run| run.is_driven && run.state == State::Running)
            {
                return Some(&holder.run);
            }
        }
        None
    }

    fn grant(&self, newly_out: &[&str], checks: &Checks) -> Verdict {
        let mut versions = vec![self.ledger.raise(&self.request.key, &Version::default())];
        for (key, (_, list)) in &self.neighbours {
            let mut next = self.ledger.version(key);
            next.taken.extend(self.wanted.iter().filter(|id| list.contains(id)).map(|id| id.to_string()));
            next.taken.drain(..next.taken.len().saturating_sub(SMALL_FLEET));
            versions.push(self.ledger.raise(key, &next));
        }
        for budget in self.budgets_of(&self.wanted) {
            let owner = budget_notes(&budget.name).owner;
            let mut next = self.ledger.version(&owner);
            if let Some(checked) = checks.get(&budget.name) {
                next = budget.next_version(&next, &checked.health, &self.out(), newly_out);
                next.polled = Some(self.outside.wall_clock());
            }
            versions.push(self.ledger.raise(&owner, &next));
        }
        let is_left =
            |it: &&HeldPermit| self.request.need == Need::Take && self.how_out(it) == OutElsewhere::Left;
        let inherited =
            self.others_on_wanted().filter(is_left).map(|it| (it.holder.run.clone(), it.member.into()));
        Verdict::Granted { versions, inherited: inherited.collect() }
    }
}

/// The commands that could end a wait for `blockers`, in the order in which a person should try them.
fn ways_out(blockers: &[HeldPermit], skippable: Option<&HeldPermit>) -> Vec<String> {
    // A question that is already open comes before anything else that could be tried.
    let (asking, others): (Vec<_>, Vec<_>) =
        blockers.iter().take(SMALL_FLEET).partition(|it| it.permit.state == PermitState::Waiting);
    let mut fixes = Vec::from_iter(BTreeSet::from_iter(asking.into_iter().map(HeldPermit::fix)));
    fixes.extend(skippable.map(|own| own.member_command("skip")));
    let mut of_others = BTreeSet::from_iter(others.into_iter().map(HeldPermit::fix));
    of_others.retain(|fix| !fixes.contains(fix));
    fixes.extend(of_others);
    fixes
}
