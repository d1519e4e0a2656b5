//! Permits that are taken by hand, and freezes.

use std::collections::BTreeSet;

use rollbook_engine::{
    Time,
    runtime::{self, Executor},
};
use rollbook_providers::is_alive;
use rollbook_workflows::{
    definition::Definition,
    effect::EffectRequest,
    kinds::{
        freeze::FreezeOrder,
        hand_permit::{HandPermit, PermitOrder},
    },
    permits::{Change, MemberList, PermitState, ProcessId},
};

use tokio_util::sync::CancellationToken;

use super::{
    Accepted, BudgetRecord, Role, Submitted,
    control::receipt,
    observer::Silent,
    proposal::{check_break_freeze, new_id, new_uid},
};
use crate::prelude::*;

/// How long `unfreeze` and `permit release` wait for the runs that they have set free.
const TIME_TO_NOTICE: Duration = Duration::from_secs(5);

/// Permits to take for work by hand, all or none.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PermitProposal {
    /// The members' ids.
    pub members: Vec<String>,
    /// The scope of those ids.
    pub scope: Option<String>,
    /// Wait for the permits. Without this the answer has `state`: `in-force`, or `failed` if they cannot be had now.
    #[serde(default)]
    pub wait: bool,
    /// Give the permits back unless the caller reports, within a minute of the grant, that it is still there.
    #[serde(default)]
    pub confirm: bool,
    /// The name of the program that the caller will run under the permits. They go back if it has not started within a
    /// minute of the grant.
    pub program: Option<String>,
    /// The id of the `permit run` whose permits this shares.
    pub under: Option<String>,
    /// Go past the freezes that are in force. It needs a `reason`, and the role `submit`.
    #[serde(default)]
    pub break_freeze: bool,
    /// Why, for the history.
    pub reason: Option<String>,
}

/// Permits to give back.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PermitRelease {
    /// The members' ids.
    pub members: Vec<String>,
    /// The scope of those ids.
    pub scope: Option<String>,
    /// The command that ran under the permits, on another host than the server's, is known to have ended.
    #[serde(default)]
    pub assume_ended: bool,
    /// Why, for the history.
    pub reason: Option<String>,
}

/// News of the command that runs under a run's permits. With neither field, it confirms permits that were asked for with `confirm`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandNews {
    /// The command counts as running for as long as any of these processes is.
    pub processes: Option<Vec<ProcessId>>,
    /// It has ended with this status. The permits go back if that is 0.
    pub exit_status: Option<u8>,
}

/// A freeze to set.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FreezeProposal {
    /// Freeze only this fleet.
    pub fleet: Option<String>,
    /// When it ends by itself.
    pub until: Option<Time>,
    /// Why, for the history and for those whom it holds up.
    pub reason: Option<String>,
}

/// A freeze that has been set.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FreezeSet {
    #[serde(flatten)]
    pub run: Accepted,
    /// Why it may not hold up what it was meant to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Which freezes to lift.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Unfreeze {
    /// Those of this fleet. By default, those of the whole store.
    pub fleet: Option<String>,
    /// Why, for the history.
    pub reason: Option<String>,
}

fn check_ids(members: &mut Vec<String>) -> Result<(), Error> {
    members.sort();
    members.dedup();
    match members.iter().find(|id| id.is_empty() || id.contains(|c: char| c == ',' || c.is_control())) {
        Some(id) => Err(Error::Usage(format!(
            "{id:?} is not a valid member id; give each id as an argument of its own"
        ))),
        None if members.is_empty() => Err(Error::Usage("name at least one member".into())),
        None => Ok(()),
    }
}

/// Refuses to release permits while the command that they cover may be running. Returns true if it is known not to be.
pub fn has_command_ended(id: &str, processes: &[ProcessId]) -> Result<bool, Error> {
    match processes.iter().find(|process| is_alive(process) == Some(true)) {
        Some(ProcessId { host, pid, .. }) => Err(Error::Conflict(format!(
            "the permit for {id} covers a command that is still running, as process {pid} on {host}"
        ))),
        None => Ok(processes.iter().all(|process| is_alive(process) == Some(false))),
    }
}

impl Service {
    /// Drives a standing run until it is in force or cannot be, unless another process does that.
    pub(super) async fn establish(&self, submitted: &mut Submitted) -> Result<Summary, Error> {
        let role = submitted.session.take().map_or(Role::Driver, Role::Creator);
        let reader = Box::pin(self.follow(&submitted.accepted.id, role, Conduct::default(), &Silent)).await?;
        let summary = reader.core().state().summary(reader.core().activity());
        submitted.accepted.state = Some(summary.state);
        Ok(summary)
    }

    /// The submission of a run that has no file. It runs no command, so any folder that always exists will do.
    fn submission_of(definition: Definition) -> Submission {
        Submission::new(new_id(&definition), new_uid(), definition, "/".into())
    }

    /// Stores the run that takes permits by hand. Unless that is to wait, it has them or has failed when this returns.
    pub async fn acquire(&self, proposal: PermitProposal, who: String) -> Result<Submitted, Error> {
        let PermitProposal { mut members, scope, wait, confirm, program, under, break_freeze, reason } =
            proposal;
        check_ids(&mut members)?;
        check_break_freeze(break_freeze, &reason)?;
        if scope.is_none() {
            self.refuse_ids_of_other_scopes(&members).await?;
        }
        let definition = HandPermit {
            members,
            scope: scope.unwrap_or_default(),
            waits: wait,
            must_confirm: confirm,
            program,
        }
        .definition();
        let submission = Submission { breaks_freeze: break_freeze, under, ..Self::submission_of(definition) };
        let mut submitted = self.create(&submission, false, Actor::new(who, reason)).await?;
        if !wait {
            self.establish(&mut submitted).await?;
        }
        Ok(submitted)
    }

    /// Refuses an id that the store only knows in another scope, where a permit without that scope would bind nobody.
    async fn refuse_ids_of_other_scopes(&self, members: &[String]) -> Result<(), Error> {
        let (budgets, mut lists) = (self.budgets().await?, Vec::new());
        for (scope, key) in self.ledger().await?.lists() {
            if let Some(text) = runtime::notes(&*self.store, &key).await?.get("") {
                lists.push((scope.to_owned(), MemberList::decode(&key, text).map_err(StoreError::Unusable)?));
            }
        }
        for id in members {
            let changes = runtime::notes(&*self.store, &Change::prefix_of_id(id)).await?;
            let scope_in =
                |key: &String| serde_json::Deserializer::from_str(key).into_iter::<String>().next()?.ok();
            let mut scopes = BTreeSet::from_iter(changes.keys().filter_map(scope_in));
            scopes.extend(budgets.iter().filter(|it| it.members.contains_key(id)).map(|it| it.scope.clone()));
            scopes.extend(lists.iter().filter(|(_, list)| list.contains(id)).map(|(scope, _)| scope.clone()));
            if let Some(scope) = scopes.first().filter(|scope| !scope.is_empty()) {
                return Err(Error::Usage(format!(
                    "this store knows {id} only in the scope {scope}.\n\
                     If you mean that one, add --scope {scope}. If you mean another machine, add --scope ''"
                )));
            }
        }
        Ok(())
    }

    /// Refuses to confirm that a member has gone from a standing budget whose last listing had it.
    pub(super) async fn refuse_listed(&self, run: &RunId, member: &String) -> Result<(), Error> {
        let Some((name, _)) = self.ledger().await?.budgets.into_iter().find(|(_, it)| it.run == run.0) else {
            return Ok(());
        };
        // This lists the budget's members again, and stores the list.
        self.executor
            .perform(&new_uid(), None, EffectRequest::Announce(Some(name)), CancellationToken::new())
            .await;
        match self.budgets().await?.into_iter().find(|budget| budget.run == run.0) {
            Some(BudgetRecord { name, missing, .. }) if !missing.contains(member) => {
                Err(Error::Usage(format!(
                    "{member} is not missing from budget {name}, so there is nothing to skip; to remove \
                     a member from a budget, change its `members`"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Gives permits back that were taken by hand. Nothing is changed unless all of them can be.
    pub async fn release_permits(&self, release: PermitRelease, who: String) -> Result<Vec<Receipt>, Error> {
        let PermitRelease { mut members, scope, assume_ended, reason } = release;
        check_ids(&mut members)?;
        let (ledger, scope) = (self.ledger().await?, scope.unwrap_or_default());
        let mut by_run = HashMap::<&String, (Vec<String>, bool)>::new();
        for id in members {
            let permits = Vec::from_iter(ledger.permits().filter(|it| it.permit.id == id));
            let mut by_hand =
                permits.iter().filter(|it| it.holder.scope == scope && it.holder.is_by_hand()).peekable();
            if by_hand.peek().is_none() {
                return Err(Error::Missing(match permits.first() {
                    Some(held) => format!(
                        "nobody has taken a permit for {id} by hand in this scope; {}: {}",
                        held.describe(),
                        held.fix()
                    ),
                    None => {
                        format!("nobody has a permit for {id}; `rollbook members --out` lists the permits")
                    }
                }));
            }
            for held in by_hand {
                let (members, has_ended) = by_run.entry(&held.holder.run).or_default();
                if let PermitState::Command(processes) = &held.permit.state {
                    *has_ended = has_command_ended(&id, processes)? || assume_ended;
                    if !*has_ended {
                        let host = processes.first().map_or("another host", |process| &process.host);
                        return Err(Error::Conflict(format!(
                            "the permit for {id} covers a command on {host}, which may still be running.\n\
                             Release it from there. If that host is gone, add --assume-ended"
                        )));
                    }
                }
                members.push(id.clone());
            }
        }
        let mut receipts = Vec::new();
        for (run, (members, has_command_ended)) in by_run {
            let order = PermitOrder::Release { members, has_command_ended };
            receipts
                .push(self.order(run, Signal::Permit(order), Actor::new(who.clone(), reason.clone())).await?);
        }
        self.await_waiters_of(&Vec::from_iter(receipts.iter().map(|receipt| receipt.id.0.as_str()))).await?;
        Ok(receipts)
    }

    /// Records that the command under a run's permits is running, or has ended.
    pub async fn report_command(&self, run: &str, news: CommandNews, who: String) -> Result<Receipt, Error> {
        let order = match news {
            CommandNews { processes: Some(processes), exit_status: None } => PermitOrder::Running(processes),
            CommandNews { processes: None, exit_status: Some(status) } => PermitOrder::Exited(status),
            CommandNews { processes: None, exit_status: None } => PermitOrder::Confirm,
            _ => return Err(Error::Usage("give at most one of `processes` and `exit_status`".into())),
        };
        self.order(run, Signal::Permit(order), Actor::new(who, None)).await
    }

    /// Gives the runs that were waiting for a freeze or a permit a moment to see that it is gone, since they only poll.
    /// A `rollbook wait` that follows would otherwise exit with 3, for a cause that no longer exists.
    async fn await_waiters_of(&self, runs: &[&str]) -> Result<(), Error> {
        let mentions = Vec::from_iter(runs.iter().map(|run| format!("run {run} ")));
        let names_one = |reason: String| mentions.iter().any(|mention| reason.contains(mention));
        let deadline = tokio::time::Instant::now() + TIME_TO_NOTICE;
        let is_waiting = |info: &RunInfo| {
            let summary = info.driver.as_ref().and_then(|_| runtime::summary::<Run>(info).ok());
            summary.is_some_and(|it| it.state == State::Waiting && it.waits_for.is_some_and(names_one))
        };
        let unfinished = || self.store.list(Query { unfinished: true, ..Query::default() });
        while unfinished().await?.iter().any(is_waiting) && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(TIME_TO_NOTICE / 50).await;
        }
        Ok(())
    }

    async fn order(&self, run: &str, signal: Signal, by: Actor) -> Result<Receipt, Error> {
        Ok(receipt(self.signal(self.read(&self.find(run).await?.id).await?, signal, by).await?))
    }

    /// Sets a freeze. It holds every run up by the time that this returns.
    pub async fn freeze(
        &self,
        FreezeProposal { fleet, until, reason }: FreezeProposal,
        who: String,
    ) -> Result<FreezeSet, Error> {
        if let Some(until) = until.filter(|until| *until <= Utc::now()) {
            return Err(Error::Usage(format!("the freeze would end at {until}, which has passed")));
        }
        if fleet.as_deref() == Some("") {
            return Err(Error::Usage(
                "the fleet's name is empty; to freeze the whole store, name no fleet".into(),
            ));
        }
        let mut warning = None;
        if let Some(fleet) = &fleet
            && runtime::memo(&*self.store, fleet).await?.is_none()
            && runtime::holder(&*self.store, fleet).await?.is_none()
        {
            warning = Some(format!(
                "no run has changed a fleet named {fleet}; `rollbook plan FILE` shows a definition's fleet"
            ));
        }
        let submission =
            Self::submission_of(FreezeOrder { fleet, until, reason: reason.clone() }.definition());
        let mut submitted = self.create(&submission, false, Actor::new(who, reason)).await?;
        self.establish(&mut submitted).await?;
        Ok(FreezeSet { run: submitted.accepted, warning })
    }

    /// Refuses to end or loosen a freeze or a standing budget, for a caller who may not change what those allow.
    pub async fn refuse_lifting(&self, run: &str) -> Result<(), Error> {
        let (id, ledger) = (self.find(run).await?.id.0, self.ledger().await?);
        if ledger.freezes.iter().any(|it| it.run == id) || ledger.budgets.values().any(|it| it.run == id) {
            return Err(Error::Forbidden(format!(
                "run {id} is a freeze or a standing budget, and lifting or loosening one needs the role \
                 submit"
            )));
        }
        Ok(())
    }

    /// Lifts the freezes of a fleet, or those of the whole store.
    pub async fn unfreeze(
        &self,
        Unfreeze { fleet, reason }: Unfreeze,
        who: String,
    ) -> Result<Vec<Receipt>, Error> {
        let freezes = self.ledger().await?.freezes;
        let mut receipts = Vec::new();
        let lifted = Vec::from_iter(freezes.iter().filter(|it| it.fleet == fleet).map(|it| &*it.run));
        for run in &lifted {
            let by = Actor::new(who.clone(), reason.clone());
            match self.order(run, Signal::Cancel { gently: false }, by).await {
                // Its time has run out meanwhile.
                Err(Error::Engine(runtime::Error::Refused(_))) => {}
                receipt => receipts.push(receipt?),
            }
        }
        self.await_waiters_of(&lifted).await?;
        match freezes.iter().find(|freeze| freeze.until.is_none_or(|until| until > Utc::now())) {
            Some(other) if receipts.is_empty() && other.fleet != fleet => Err(Error::Missing(format!(
                "there is no such freeze, but {}: {}",
                other.describe(),
                other.fix()
            ))),
            _ => Ok(receipts),
        }
    }
}
