//! The requests that a process makes to the ledger: for permits, for the freezes, and to announce a change.

use rollbook_engine::CheckedNote;

use super::{
    Answer, BudgetEntry, FREEZE_MARKER, Freeze, FreezeScope, LEDGER, Ledger, Obstacle, Outside, PermitCache,
    PermitRequest, Verdict, budget_prefix, checks::Checks, ledger::FREEZES, standing::LoadedBudget,
    stored_budget, view::View,
};
use crate::prelude::*;

/// How often a request reads the ledger again because it has changed, before it reports that and is repeated.
const READS: usize = 32;

/// Answers a request.
pub async fn ask(request: &PermitRequest, outside: &impl Outside, cache: &PermitCache) -> Answer {
    let (mut checks, mut obstacle) = (Checks::new(), Obstacle::default());
    (obstacle.reason, obstacle.is_brief) = ("the permits keep changing while they are read".into(), true);
    for _ in 0..READS {
        match attempt(request, &mut checks, outside, cache).await {
            Ok(Some(answer)) => return answer,
            Ok(None) => {}
            Err(reason) => {
                obstacle = Obstacle {
                    reason,
                    needs_person: true,
                    fixes: vec!["rollbook store check".into()],
                    ..Obstacle::default()
                };
                break;
            }
        }
    }
    let (need, waiter, seen) =
        (request.need, request.waiter.clone(), request.seen.clone().unwrap_or_default());
    let (taken, budgets, budget_members, warnings) = Default::default();
    Answer { need, waiter, seen, taken, budgets, budget_members, warnings, verdict: Verdict::Wait(obstacle) }
}

/// Makes every holder ask again before its next take, because a standing budget or a freeze has come into force.
pub async fn announce(
    budget: Option<&String>,
    outside: &impl Outside,
    cache: &PermitCache,
) -> Result<(), String> {
    let mut alerted = BTreeSet::new();
    for _ in 0..READS {
        let ledger = Ledger::read(outside.notes(LEDGER).await?)?;
        if let Some(name) = budget.filter(|name| ledger.budgets.contains_key(*name))
            && LoadedBudget::load(name, &ledger, true, outside, cache).await?.is_none()
        {
            continue;
        }
        let mut is_complete = true;
        for key in ledger.holders.keys() {
            if alerted.contains(key) || outside.write(&ledger.alert(key)).await? {
                alerted.insert(key.clone());
            } else {
                is_complete = false;
            }
        }
        if is_complete {
            return Ok(());
        }
    }
    Err("the members or the permits keep changing while they are read".into())
}

/// The freeze that holds something up, if there is one.
pub async fn frozen(scope: &FreezeScope, outside: &impl Outside) -> Result<Option<Freeze>, String> {
    let (ledger, now) = (Ledger::of_freezes(outside.notes(FREEZES).await?)?, outside.wall_clock());
    let version = ledger.version_of(FREEZE_MARKER);
    if version > 0 && ledger.freezes.iter().all(|freeze| freeze.is_over(now)) {
        outside.write(&[CheckedNote { key: FREEZE_MARKER.into(), version, text: None }]).await?;
    }
    Ok(scope.first(&ledger.freezes, now))
}

/// Reads the ledger once. Returns `None` if it must be read again: because it has changed meanwhile, because this
/// attempt has written to it, or because a standing budget's checks have been made and have taken time.
async fn attempt(
    request: &PermitRequest,
    checks: &mut Checks,
    outside: &impl Outside,
    cache: &PermitCache,
) -> Result<Option<Answer>, String> {
    let ledger = Ledger::read(outside.notes(LEDGER).await?)?;
    let Some(view) = View::new(request, &ledger, outside, cache).await? else { return Ok(None) };
    let mut waiter = request.waiter.clone();
    let Some(verdict) = view.verdict(&mut waiter, checks).await? else { return Ok(None) };
    let binding = || view.budgets.iter().filter(|(_, overlaps)| *overlaps).map(|(budget, _)| budget);
    let budgets = binding().map(|it| it.name.clone()).collect();
    let budget_members = binding().filter(|_| request.planned.is_some()).map(|it| it.list.clone()).collect();
    let (need, taken) = (request.need, ledger.version(&request.key).taken);
    let warnings =
        if request.is_first { forgotten_scopes(request, &ledger, outside, cache).await? } else { Vec::new() };
    Ok(Some(Answer { need, waiter, taken, budgets, budget_members, warnings, seen: view.seen, verdict }))
}

/// Warns of the standing budgets that a run would obey, if its definition had not left their `scope` out.
async fn forgotten_scopes(
    request: &PermitRequest,
    ledger: &Ledger,
    outside: &impl Outside,
    cache: &PermitCache,
) -> Result<Vec<String>, String> {
    let (holder, mut warnings) = (&request.holder, Vec::new());
    let is_unscoped = holder.scope.is_empty() && !holder.is_by_hand();
    for (name, BudgetEntry { scope, .. }) in
        ledger.budgets.iter().filter(|(_, it)| is_unscoped && !it.scope.is_empty())
    {
        let own = if request.planned.is_some() {
            request.planned.clone()
        } else {
            cache.list(&holder.list, outside).await?
        };
        let notes =
            outside.notes(&budget_prefix(name)).await?.into_iter().map(|(key, (_, text))| (key, text));
        let Some((own, budget)) = own.zip(stored_budget(&notes.collect())?) else { continue };
        let shared = Vec::from_iter(budget.members.iter().map(|it| &it.id).filter(|id| own.contains(id)));
        if !shared.is_empty() {
            warnings.push(format!(
                "budget {name} does not apply to this run, although it also lists {}; if those are the \
                 same machines, add `scope: {scope}`",
                some_of(shared.into_iter())
            ));
        }
    }
    Ok(warnings)
}
