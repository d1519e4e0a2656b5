//! Judges a request by a standing budget's own checks: its list, its `health` and its `allow`.

use super::{
    Obstacle, Outside, budget_notes,
    standing::{Health, LoadedBudget},
    view::View,
};
use crate::{limits::SMALL_FLEET, prelude::*};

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
        let (name, version) = (&budget.name, self.ledger.version(&budget_notes(&budget.name).owner));
        let mut out = self.out();
        out.retain(|id| budget.list.contains(id) && !wanted.contains(id));
        let mut unpolled = self.out_unless_standing_still();
        unpolled.retain(|id| out.contains(id));
        *health = budget.poll(&version, &unpolled, wanted, self.request.polls_all, self.outside).await?;
        // A member that is out under a permit, and that the budget itself finds down, can lose nothing more.
        if wanted.iter().all(|id| self.out().contains(id) && health.down.contains_key(*id)) {
            return Ok(None);
        }
        let is_starting = |id: &String| {
            let is_returning = health.returning.contains(id);
            let lasted = self.cache.lasted(format!("returning {name} {id}"), is_returning, self.outside);
            is_returning && lasted < budget.time_to_pass()
        };
        let starting: Vec<&String> = version.taken.iter().filter(|id| is_starting(id)).collect();
        let mut unavailable = out.clone();
        unavailable.extend(health.down.keys().chain(budget.missing()).map(String::as_str));
        // The members that are out have been counted already, so only those that are down can change the answer.
        let is_any_down = unavailable.iter().any(|id| {
            !unpolled.contains(id)
                && !wanted.contains(id)
                && (!out.contains(id) || health.down.contains_key(*id))
        });
        if let Some(excess) = budget.limit.excess(&budget.list, &unavailable, wanted).filter(|_| is_any_down)
        {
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
            let confirm = |id: &&String| {
                format!("rollbook skip {run} --member {}", shlex::try_quote(id).unwrap_or_default())
            };
            let obstacle = Obstacle {
                reason,
                detail: down.first().map(|id| health.down[*id].clone()),
                fixes: missing.iter().take(SMALL_FLEET).map(confirm).collect(),
                needs_person: !starting.iter().any(is_counted),
                ..Obstacle::default()
            };
            return Ok(Some((obstacle, excess.counted.into_iter().map(Into::into).collect())));
        }
        for id in wanted.iter().filter(|id| budget.list.contains(id)) {
            unavailable.remove(id);
            if let Some(detail) = budget.veto(id, &unavailable, self.outside).await? {
                let reason = format!("the `allow` of budget {name} refuses {id}");
                return Ok(Some((
                    Obstacle { reason, detail: Some(detail), ..Obstacle::default() },
                    BTreeSet::new(),
                )));
            }
            unavailable.insert(id);
        }
        Ok(None)
    }
}
