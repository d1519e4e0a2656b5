//! Judges a request by a standing budget's own checks: its list, its `health` and its `allow`.

use chrono::TimeDelta;

use super::{
    Obstacle, Outage, Outside, budget_notes,
    ledger::version_key,
    standing::{Health, LoadedBudget},
    view::View,
};
use crate::{
    limits::{FRESH_FOR, SMALL_FLEET},
    prelude::*,
    run::flag,
};

/// A permit that is taken by hand this soon after a budget's last grant does not have all its members polled.
const LOOP_PAUSE: TimeDelta = TimeDelta::minutes(10);

/// What each standing budget's checks have found, by its name. Checks take time, so the ledger is read again after
/// them. They still count if the budget's version and the members that are out have not changed.
pub(super) type Checks = BTreeMap<String, Checked>;

pub(super) struct Checked {
    pub version: u64,
    pub out: BTreeSet<String>,
    pub health: Health,
    /// What stands in the way, with the members that are counted against the limit.
    pub refusal: Option<(Obstacle, BTreeSet<String>)>,
}

impl<'a, O: Outside> View<'a, O> {
    /// Runs a standing budget's `health` and `allow`. It refuses whatever it cannot check.
    pub async fn check(
        &self,
        budget: &LoadedBudget,
        wanted: &[&'a str],
    ) -> (Health, Option<(Obstacle, BTreeSet<String>)>) {
        let (name, mut health) = (&budget.name, Health::default());
        let refusal = match self.refusal(budget, wanted, &mut health).await {
            Ok(refusal) => refusal,
            Err(error) => {
                let reason = format!("budget {name} cannot be checked from here");
                Some((
                    Obstacle { reason, detail: Some(error), needs_person: true, ..Obstacle::default() },
                    BTreeSet::new(),
                ))
            }
        };
        let complete = |(mut obstacle, counted): (Obstacle, _)| {
            obstacle.recheck = Some(budget.interval());
            (obstacle, counted)
        };
        (health, refusal.map(complete))
    }

    async fn refusal(
        &self,
        budget: &LoadedBudget,
        wanted: &[&'a str],
        health: &mut Health,
    ) -> Result<Option<(Obstacle, BTreeSet<String>)>, String> {
        if let Some(error) = &budget.error {
            return Err(format!("its members could not be listed: {error}"));
        }
        let failing = self.await_returning(budget).await?;
        *health = self.poll(budget, wanted, &failing).await?;

        if let Some(refusal) = self.lack_of_room(budget, wanted, health) {
            return Ok(Some(refusal));
        }
        let polled = self.outside.steady_clock();
        let mut unavailable = self.unavailable(budget, wanted, health);
        for id in wanted.iter().filter(|id| budget.list.contains(id)) {
            unavailable.remove(id);
            if let Some(detail) = budget.veto(id, &unavailable, self.outside).await? {
                let (reason, detail) =
                    (format!("the `allow` of budget {} refuses {id}", budget.name), Some(detail));
                return Ok(Some((
                    Obstacle { reason, detail, ..Obstacle::default() },
                    health.down.keys().cloned().collect(),
                )));
            }
            unavailable.insert(id);
        }
        if self.outside.steady_clock().saturating_sub(polled) < std::time::Duration::from(FRESH_FOR) {
            return Ok(None);
        }
        *health = self.poll(budget, wanted, &failing).await?;
        Ok(self.lack_of_room(budget, wanted, health))
    }

    /// Has each member that was given back pass the budget's whole gate, if that takes more than one poll. Returns
    /// those that fail. The polls come after this, so that they are fresh at the grant.
    async fn await_returning(&self, budget: &LoadedBudget) -> Result<BTreeMap<String, String>, String> {
        let (owner, out, mut failing) = (budget_notes(&budget.name).owner, self.out(), BTreeMap::new());
        let (version, number) = (self.ledger.version(&owner), self.ledger.version_of(&version_key(&owner)));
        let is_back =
            |id: &&String| budget.has_slow_gate() && budget.is_listed(id) && !out.contains(id.as_str());
        for id in version.taken.iter().filter(is_back) {
            let key = (budget.name.clone(), number, id.clone());
            if self.cache.passed.get(&key).is_none() {
                match budget.pass_gate(id, self.outside).await? {
                    Outcome::Done(_) => self.cache.passed.put(key, ()),
                    outcome => _ = failing.insert(id.clone(), outcome.error_message()),
                }
            }
        }
        Ok(failing)
    }

    /// Polls the budget's members. Those that are `failing` its gate count as down, whatever their poll says.
    async fn poll(
        &self,
        budget: &LoadedBudget,
        wanted: &[&'a str],
        failing: &BTreeMap<String, String>,
    ) -> Result<Health, String> {
        let (request, owner) = (self.request, budget_notes(&budget.name).owner);
        let version = self.ledger.version(&owner);
        // A loop of `permit run` is like one rollout, which polls all members only at its start.
        let is_recent = |polled: Time| (self.outside.wall_clock() - polled).abs() < LOOP_PAUSE;
        let polls_all = request.polls_all
            && request.refused.is_none()
            && !(request.holder.is_by_hand() && version.polled.is_some_and(is_recent));
        let suspects = request.refused.iter().flatten().map(String::as_str).collect();
        let mut health =
            budget.poll(&version, &self.unpolled(wanted), wanted, suspects, polls_all, self.outside).await?;
        health.down.extend(failing.clone());
        for id in version.taken.iter().filter(|id| health.down.contains_key(*id)) {
            self.cache.passed.remove(&(
                budget.name.clone(),
                self.ledger.version_of(&version_key(&owner)),
                id.clone(),
            ));
        }
        Ok(health)
    }

    /// The members that count as out whatever a poll would say.
    fn unpolled(&self, wanted: &[&str]) -> BTreeSet<&'a str> {
        self.out_unless_standing_still().into_iter().filter(|id| !wanted.contains(id)).collect()
    }

    /// The budget's members that are out, down or no longer listed.
    fn unavailable<'b>(
        &'b self,
        budget: &'b LoadedBudget,
        wanted: &[&str],
        health: &'b Health,
    ) -> BTreeSet<&'b str> {
        let out = self.out().into_iter().filter(|id| budget.list.contains(id) && !wanted.contains(id));
        out.chain(health.down.keys().chain(budget.missing()).map(String::as_str)).collect()
    }

    /// The refusal, if members that are down leave the budget no room.
    fn lack_of_room(
        &self,
        budget: &LoadedBudget,
        wanted: &[&'a str],
        health: &Health,
    ) -> Option<(Obstacle, BTreeSet<String>)> {
        let (name, version) = (&budget.name, self.ledger.version(&budget_notes(&budget.name).owner));
        let (out, unpolled, unavailable) =
            (self.out(), self.unpolled(wanted), self.unavailable(budget, wanted, health));
        // A member that its holder has disrupted, and that the budget finds down, can lose nothing more. But if more
        // others are down than the limit allows, the check may be what is broken.
        let is_disrupted = |id: &str| {
            self.permits.iter().any(|it| it.permit.id == id && it.permit.outage != Outage::NotBegun)
        };
        if wanted.iter().all(|id| is_disrupted(id) && health.down.contains_key(*id))
            && health.down.keys().filter(|id| !out.contains(id.as_str())).count()
                <= budget.limit.max_unavailable
        {
            return None;
        }
        let is_starting = |id: &String| {
            let is_returning = health.down.contains_key(id);
            let lasted = self.cache.lasted(format!("returning {name} {id}"), is_returning, self.outside);
            is_returning && lasted < budget.time_to_pass()
        };
        let starting: Vec<&String> = version.taken.iter().filter(|id| is_starting(id)).collect();

        // The members that are out have been counted already, so only those that are down can change the answer.
        let is_any_down = unavailable.iter().any(|id| {
            !unpolled.contains(id)
                && !wanted.contains(id)
                && (!out.contains(id) || health.down.contains_key(*id))
        });
        let excess = budget.limit.excess(&budget.list, &unavailable, wanted).filter(|_| is_any_down)?;
        let is_counted =
            |id: &&String| excess.counted.contains(id.as_str()) && !unpolled.contains(id.as_str());
        let down: Vec<&String> = health.down.keys().filter(is_counted).collect();
        let missing: Vec<&String> = budget.missing().iter().filter(is_counted).collect();
        let mut reason = format!("budget {name} has no room ({})", excess.limit);
        for (ids, condition) in [(&down, "down"), (&missing, "no longer listed")] {
            if !ids.is_empty() {
                reason += &format!("; {condition}: {}", some_of(ids.iter().copied()));
            }
        }
        let run = &self.ledger.budgets[name].run;
        let confirm = |id: &&String| format!("rollbook skip {run}{}", flag("member", id));
        let obstacle = Obstacle {
            reason,
            detail: down.first().map(|id| health.down[*id].clone()),
            fixes: missing.iter().take(SMALL_FLEET).map(confirm).collect(),
            needs_person: !starting.iter().any(is_counted),
            ..Obstacle::default()
        };
        Some((obstacle, excess.counted.into_iter().map(Into::into).collect()))
    }
}
