//! The client through which a command reaches its runs: directly in a store, or through a server.

use std::ops::ControlFlow;

use crate::{
    limits::LONGEST_PAGE,
    operations::{
        Action, BudgetRecord, CommandNews, FreezeProposal, FreezeSet, MemberQuery, MemberRecord,
        PermitProposal, PermitRelease, ProgressUpdate, Rerun, Role, RunPage, StepLog, Submitted, Unfreeze,
        user,
    },
    prelude::*,
    remote::Remote,
    terminal::progress::Progress,
};

pub enum Client {
    Store(Service),
    Server(Remote),
}

/// A run to follow.
pub struct Followed {
    pub id: RunId,
    pub role: Role,
    /// Through a server: the sequence number after which its events are shown. Without one, they are shown from now on.
    pub after: Option<u64>,
}

/// The state of a run when this process stopped following it.
pub struct LastSeen {
    pub status: Status,
    pub is_finished: bool,
    pub in_step: Option<bool>,
}

/// Forwards the operations that have the same signature on a store and on a server.
macro_rules! either {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        pub async fn $name(&self, $($argument: $type),*) -> Result<$answer, Error> {
            match self {
                Self::Store(service) => service.$name($($argument),*).await,
                Self::Server(remote) => remote.$name($($argument),*).await,
            }
        }
    )*};
}

/// Forwards the operations that a store records in the name of this user, and a server in that of the token.
macro_rules! as_user {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        pub async fn $name(&self, $($argument: $type),*) -> Result<$answer, Error> {
            match self {
                Self::Store(service) => service.$name($($argument),*, user()).await,
                Self::Server(remote) => remote.$name($(&$argument),*).await,
            }
        }
    )*};
}

impl Client {
    as_user! {
        release_permits(release: PermitRelease) -> Vec<Receipt>;
        report_command(run: &str, news: CommandNews) -> Receipt;
        freeze(proposal: FreezeProposal) -> FreezeSet;
        unfreeze(unfreeze: Unfreeze) -> Vec<Receipt>;
    }

    either! {
        members(query: &MemberQuery) -> Vec<MemberRecord>;
        budgets() -> Vec<BudgetRecord>;

        runs(query: &RunQuery) -> RunPage;
        status(run: &str, at: Option<At>) -> Status;
        graph(run: &str) -> Graph;
        logs(run: &str, query: &LogQuery) -> Vec<StepLog>;
        rollback_plan(run: &str, query: &RollbackQuery) -> RollbackPlan;
    }

    /// Passes `visit` a run's history. The lines are sure to have their events' own fields only with `in_full`.
    pub async fn read_history(
        &self,
        run: &str,
        query: HistoryQuery,
        follow: bool,
        in_full: bool,
        visit: &dyn Fn(Vec<Line>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Store(service) => service.read_history(run, query, follow, in_full, visit).await,
            Self::Server(remote) => remote.read_history(run, query, follow, visit).await,
        }
    }

    pub async fn find(&self, run: &str) -> Result<RunId, Error> {
        match self {
            Self::Store(service) => Ok(service.find(run).await?.id),
            Self::Server(remote) => Ok(RunId(remote.status(run, None).await?.id)),
        }
    }

    /// A server acts on a request at once, so a client that is to show all that follows must first note the last event.
    pub async fn last_event_on_server(&self, run: &str) -> Result<Option<u64>, Error> {
        match self {
            Self::Store(_) => Ok(None),
            Self::Server(remote) => Ok(Some(remote.status(run, None).await?.seq)),
        }
    }

    pub async fn every_run(&self, query: RunQuery) -> Result<Vec<RunSummary>, Error> {
        let (mut runs, mut query) = (Vec::new(), RunQuery { limit: Some(LONGEST_PAGE), ..query });
        loop {
            let page = self.runs(&query).await?;
            runs.extend(page.runs);
            query.before = page.next;
            if page.next.is_none() {
                return Ok(runs);
            }
        }
    }

    /// The runs that `resume --all` means, oldest first.
    pub async fn resumable(&self) -> Result<Vec<RunId>, Error> {
        Ok(match self {
            Self::Store(service) => {
                let infos = service.store().list(Query { undriven: true, ..Query::default() }).await?;
                infos.into_iter().rev().map(|info| info.id).collect()
            }
            Self::Server(_) => {
                let runs = self.every_run(RunQuery { unfinished: true, ..RunQuery::default() }).await?;
                runs.into_iter().rev().map(|run| run.id).collect()
            }
        })
    }

    pub async fn plan(&self, draft: &Draft) -> Result<Plan, Error> {
        match self {
            Self::Store(service) => service.plan(draft).await,
            Self::Server(remote) => remote.plan(&draft.proposal).await,
        }
    }

    pub async fn submit(&self, draft: &Draft) -> Result<Submitted, Error> {
        match self {
            Self::Store(service) => service.submit(draft, user()).await,
            Self::Server(remote) => {
                Ok(Submitted { accepted: remote.submit(&draft.proposal).await?, session: None })
            }
        }
    }

    pub async fn rerun(&self, run: &str, rerun: Rerun) -> Result<Submitted, Error> {
        match self {
            Self::Store(service) => service.rerun(run, rerun, user()).await,
            Self::Server(remote) => {
                Ok(Submitted { accepted: remote.rerun(run, &rerun).await?, session: None })
            }
        }
    }

    pub async fn acquire(&self, proposal: PermitProposal) -> Result<Submitted, Error> {
        match self {
            Self::Store(service) => service.acquire(proposal, user()).await,
            Self::Server(remote) => {
                Ok(Submitted { accepted: remote.acquire(&proposal).await?, session: None })
            }
        }
    }

    pub async fn control(&self, run: &str, action: Action, order: Order) -> Result<Receipt, Error> {
        match self {
            Self::Store(service) => service.control(run, action, order, user()).await,
            Self::Server(remote) => remote.control(run, action, &order).await,
        }
    }

    /// Follows a run for as long as `conduct` says.
    pub async fn follow(
        &self,
        followed: Followed,
        conduct: Conduct,
        progress: &Progress,
    ) -> Result<LastSeen, Error> {
        match self {
            Self::Store(service) => {
                let reader = service.follow(&followed.id, followed.role, conduct, progress).await?;
                let run = reader.core().state();
                let (is_finished, in_step) = (run.is_finished(), run.convergence().is_in_step());
                Ok(LastSeen { status: service.status_of(reader).await?, is_finished, in_step })
            }
            Self::Server(remote) => Box::pin(watch(remote, followed, conduct, progress)).await,
        }
    }
}

/// Shows what the server does with a run, and leaves when a process in the same role on the store would.
async fn watch(
    remote: &Remote,
    followed: Followed,
    conduct: Conduct,
    progress: &Progress,
) -> Result<LastSeen, Error> {
    let Followed { id: RunId(id), role, after } = followed;
    let (mut is_finished, mut in_step) = (false, None);
    let mut show = |ProgressUpdate { news, outlook, .. }: ProgressUpdate| {
        progress.print_news(&id, news);
        let Some(outlook) = outlook else { return ControlFlow::Continue(()) };
        progress.draw(&id, outlook.gauge);
        is_finished = outlook.finished;
        in_step = outlook.in_step;
        let stays = conduct.stay || outlook.works_while_waiting && matches!(role, Role::Driver);
        let is_over = is_finished
            || outlook.waiting && !stays
            || matches!(role, Role::UntilConverged) && in_step.is_some();
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let remark = |text: &str| progress.remark(text);
    let watching = remote.watch(&id, after, &remark, &mut show);
    if conduct.leave.run_until_cancelled(watching).await.transpose()?.is_none() {
        progress.remark(&format!("Run {id} continues on the server. To stop it: rollbook cancel {id}"));
    }
    Ok(LastSeen { status: remote.status(&id, None).await?, is_finished, in_step })
}
