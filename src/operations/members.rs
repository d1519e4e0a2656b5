//! Members across all runs: who has each out, and how it was last changed.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::{
    CheckedNote, Time,
    internal::{versioned_notes, write_notes},
    runtime,
};
use rollbook_workflows::definition::Count;
use rollbook_workflows::permits::{
    Change, ChangeState, FREEZES, Freeze, LEDGER, Ledger, PermitState, ProcessId, StoredBudget,
    budget_prefix, stored_budget,
};

use super::user;
use crate::prelude::*;

/// This note exists once the members that runs of earlier releases have out are in the ledger.
const ALL_REGISTERED: &str = "permits-registered";

/// Which members to show.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MemberQuery {
    /// Only these, separated by commas.
    pub ids: Option<String>,
    /// Only those in this scope. By default, those of every scope.
    pub scope: Option<String>,
    /// Only those that are out.
    pub out: bool,
    /// Only those whose last change failed, or was given up.
    pub failed: bool,
}

/// One member, across all runs.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct MemberRecord {
    /// Its id.
    pub id: String,
    /// Its scope, unless that is the default one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub scope: String,
    /// Whether it is out under a permit.
    pub out: bool,
    /// The run that has that permit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// Why it is out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Since when.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// The steps whose holds are in force on it.
    pub holds: Vec<String>,
    /// The processes of the command that `permit run` has started on it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessId>,
    /// The run that last changed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<String>,
    /// What became of it there: a member's state, or `destroyed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub last_state: Option<ChangeState>,
    /// When its turn there ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_time: Option<Time>,
    /// That run's params, unless it has been pruned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<BTreeMap<String, String>>,
}

/// A standing budget that is in force.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BudgetRecord {
    /// Its name.
    pub name: String,
    /// The id of its run.
    pub run: String,
    /// The scope of its members' ids. The default scope is empty.
    pub scope: String,
    /// How many of its members may be out or down at once.
    pub max_unavailable: usize,
    /// The same for the members with one value of a field, as `{"number": N}` or `{"percent": N}`.
    #[schemars(with = "BTreeMap<String, BTreeMap<String, usize>>")]
    pub max_per: BTreeMap<String, Count>,
    /// Its last good list: each member's id, with its values of those fields.
    pub members: BTreeMap<String, BTreeMap<String, String>>,
    /// Those of them that are out under a permit.
    pub out: BTreeSet<String>,
    /// Those of them that a later listing lacked. They count as down.
    pub missing: BTreeSet<String>,
}

/// What the records of members need from one run.
#[derive(Default)]
struct RunDetails {
    params: Option<BTreeMap<String, String>>,
    /// The `--reason` with which it was started.
    reason: Option<String>,
    holds: Vec<(Option<String>, String)>,
}

fn unreadable(cause: String) -> Error {
    StoreError::Unusable(cause).into()
}

impl Service {
    pub async fn ledger(&self) -> Result<Ledger, Error> {
        Ledger::read(versioned_notes(&*self.store, LEDGER).await?).map_err(unreadable)
    }

    pub async fn freezes(&self) -> Result<Vec<Freeze>, Error> {
        Freeze::in_force(versioned_notes(&*self.store, FREEZES).await?, Utc::now()).map_err(unreadable)
    }

    /// The standing budgets that are in force.
    pub async fn budgets(&self) -> Result<Vec<BudgetRecord>, Error> {
        let (ledger, mut budgets) = (self.ledger().await?, Vec::new());
        for (name, entry) in &ledger.budgets {
            let notes = runtime::notes(&*self.store, &budget_prefix(name)).await?;
            let Some(StoredBudget { budget, limit, members: list, missing }) =
                stored_budget(&notes).map_err(unreadable)?
            else {
                continue;
            };
            let mut members = BTreeMap::new();
            for member in &list {
                let value = |field: &String| Some((field.clone(), member.text(field)?.into_owned()));
                members.insert(member.id.clone(), budget.max_per.keys().filter_map(value).collect());
            }
            let in_scope = ledger.permits().filter(|held| held.holder.scope == entry.scope);
            budgets.push(BudgetRecord {
                name: name.clone(),
                run: entry.run.clone(),
                scope: entry.scope.clone(),
                max_unavailable: limit.max_unavailable,
                missing,
                max_per: budget.max_per,
                out: in_scope
                    .map(|held| held.permit.id.clone())
                    .filter(|id| members.contains_key(id))
                    .collect(),
                members,
            });
        }
        Ok(budgets)
    }

    /// Each fleet's last change of each member, oldest first: the write that would forget it, the member's scope and id,
    /// and the change.
    async fn changes(&self) -> Result<Vec<(CheckedNote, (String, String), Change)>, Error> {
        let notes = versioned_notes(&*self.store, Change::PREFIX).await?;
        let read = |(key, (version, text)): (String, (u64, String))| {
            let change = Change::subject(&key).zip(serde_json::from_str(&text).ok());
            let (subject, change) =
                change.ok_or_else(|| unreadable(format!("the note of the change {key} cannot be read")))?;
            Ok((
                CheckedNote { key: format!("{}{key}", Change::PREFIX), version, text: None },
                subject,
                change,
            ))
        };
        let mut changes = notes.into_iter().map(read).collect::<Result<Vec<(_, _, Change)>, Error>>()?;
        changes.sort_by_key(|(.., change)| change.time);
        Ok(changes)
    }

    async fn details(&self, run: &str) -> Result<RunDetails, Error> {
        let id = RunId(run.to_owned());
        let reader = match self.read(&id).await {
            Err(Error::Engine(runtime::Error::Store(StoreError::Pruned(_) | StoreError::NoRun(_)))) => {
                return Ok(RunDetails::default());
            }
            reader => reader?,
        };
        let first = self.cursor(id, 0).next(false).await?.into_iter().next();
        let holds = Run::status(reader.core(), None, true, Utc::now()).holds;
        Ok(RunDetails {
            params: Some(reader.core().state().submission().definition.params.clone()),
            reason: first.and_then(|entry| entry.by?.reason),
            holds: holds.into_iter().map(|hold| (hold.member, hold.step)).collect(),
        })
    }

    /// Every member that a run has changed, that is out, or that a standing budget has.
    pub async fn members(&self, query: &MemberQuery) -> Result<Vec<MemberRecord>, Error> {
        self.warn_of_earlier_runs().await?;
        let ids: Option<BTreeSet<&str>> = query.ids.as_ref().map(|ids| ids.split(',').collect());
        let (ledger, mut records) = (self.ledger().await?, BTreeMap::<(String, String), MemberRecord>::new());
        for (_, subject, Change { run, state, time }) in self.changes().await? {
            records.insert(
                subject,
                MemberRecord {
                    last_run: Some(run),
                    last_state: Some(state),
                    last_time: Some(time),
                    ..Default::default()
                },
            );
        }
        for BudgetRecord { scope, members, .. } in self.budgets().await? {
            members.into_keys().for_each(|id| _ = records.entry((scope.clone(), id)).or_default());
        }
        let mut details = HashMap::new();
        let mut permits = Vec::from_iter(ledger.permits());
        permits.sort_by_key(|held| held.permit.since);
        for held in permits {
            let run = &held.holder.run;
            if !details.contains_key(run) {
                details.insert(run.clone(), self.details(run).await?);
            }
            let record = records.entry((held.holder.scope.clone(), held.permit.id.clone())).or_default();
            let holds =
                details[run].holds.iter().filter(|(member, _)| member.as_deref() == Some(held.member));
            record.holds.extend(holds.map(|(_, step)| step.clone()));
            record.out = true;
            record.holder = Some(run.clone());
            record.since.get_or_insert(held.permit.since);
            record.reason = Some(details[run].reason.clone().unwrap_or_else(|| held.cause().into()));
            if let PermitState::Command(processes) = &held.permit.state {
                record.processes.extend(processes.iter().cloned());
            }
        }
        let known = BTreeSet::from_iter(records.keys().map(|(_, id)| id.clone()));
        for id in ids.iter().flatten().filter(|id| !known.contains(**id)) {
            records
                .insert((query.scope.clone().unwrap_or_default(), id.to_string()), MemberRecord::default());
        }
        let mut shown = Vec::new();
        for ((scope, id), mut record) in records {
            let has_failed =
                matches!(record.last_state, Some(ChangeState::Ended(State::Failed | State::Skipped)));
            let is_named = ids.as_ref().is_none_or(|ids| ids.contains(id.as_str()));
            let is_in_scope = query.scope.as_ref().is_none_or(|wanted| *wanted == scope);
            if !is_named || !is_in_scope || query.out && !record.out || query.failed && !has_failed {
                continue;
            }
            if let Some(run) = &record.last_run {
                if !details.contains_key(run) {
                    details.insert(run.clone(), self.details(run).await?);
                }
                record.params.clone_from(&details[run].params);
            }
            shown.push(MemberRecord { id, scope, ..record });
        }
        Ok(shown)
    }

    /// Forgets the members that these runs have destroyed. Any other member keeps its last change.
    pub(super) async fn forget_destroyed(&self, pruned: &[RunId]) -> Result<(), Error> {
        let pruned = BTreeSet::from_iter(pruned.iter().map(|run| &run.0));
        let changes = if pruned.is_empty() { Vec::new() } else { self.changes().await? };
        let destroyed = changes
            .into_iter()
            .filter(|(.., it)| it.state == ChangeState::Destroyed && pruned.contains(&it.run));
        let removals = Vec::from_iter(destroyed.map(|(removal, ..)| removal));
        if !removals.is_empty() {
            write_notes(&*self.store, &removals).await?;
        }
        Ok(())
    }

    /// The runs of earlier releases that have members out which the ledger lacks, or `None` if all have been entered.
    async fn earlier_runs(&self) -> Result<Option<Vec<RunInfo>>, Error> {
        if !runtime::notes(&*self.store, ALL_REGISTERED).await?.is_empty() {
            return Ok(None);
        }
        let mut runs = Vec::new();
        for info in self.store.list(Query::default()).await? {
            let may_have_members_out =
                runtime::summary::<Run>(&info).is_ok_and(|it| it.holding || !info.finished);
            // A run that cannot be read fails alone.
            if may_have_members_out
                && let Ok(reader) = self.read(&info.id).await
                && reader.core().state().admit(&Signal::Register, Utc::now()).is_ok()
            {
                runs.push(info);
            }
        }
        Ok(Some(runs))
    }

    /// Says that a command which only reads cannot count the members of such runs.
    pub(super) async fn warn_of_earlier_runs(&self) -> Result<(), Error> {
        for RunInfo { id, .. } in self.earlier_runs().await?.into_iter().flatten() {
            tracing::warn!(
                "run {id}, from an earlier rollbook version, has members out of service; they are not \
                 shown until you start or resume any run"
            );
        }
        Ok(())
    }

    /// Enters the members that runs of earlier releases have out in the ledger, unless that has been done.
    pub(super) async fn register_earlier_runs(&self) -> Result<(), Error> {
        let (Some(runs), mut is_complete) = (self.earlier_runs().await?, true) else { return Ok(()) };
        for info in runs {
            // A run's own driver registers it, as soon as that has all it needs.
            is_complete &= info.driver.is_none();
            if info.driver.is_none() {
                let by = Actor::new(user(), Some("an earlier release began this run".into()));
                match runtime::signal(self.read(&info.id).await?, Signal::Register, by, info.finished).await {
                    Ok(_) | Err(runtime::Error::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        if is_complete {
            let done = CheckedNote { key: ALL_REGISTERED.into(), version: 0, text: Some("true".into()) };
            write_notes(&*self.store, &[done]).await?;
        }
        Ok(())
    }
}
