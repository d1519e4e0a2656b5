//! Where a command's operations are carried out: on a store, or by a server that does the same to its own.

use std::ops::ControlFlow;

use rollbook_engine::runtime::Conduct;
use rollbook_storage::{Query, RunId};
use rollbook_workflows::run::{Line, Plan, RollbackPlan, Status};

use crate::{
    error::Error,
    limits::LONGEST_PAGE,
    operations::{
        Action, At, Book, Draft, Graph, HistoryQuery, Listed, LogQuery, Logged, Observer, Order, Role,
        RollbackQuery, RunPage, RunQuery, Sighting, Steered, Submitted, user,
    },
    remote::Remote,
    terminal::progress::Progress,
};

pub enum Desk {
    Store(Book),
    Server(Remote),
}

/// A run to stay with.
pub struct Part {
    pub id: RunId,
    pub role: Role,
    /// Whether it has just been created, so that all that has happened in it is news.
    pub is_new: bool,
}

/// A run as it stood when it was left.
pub struct Parting {
    pub status: Status,
    pub is_finished: bool,
    pub verdict: Option<bool>,
}

/// The operations that a store and a server both offer as they are.
macro_rules! either {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {$(
        pub async fn $name(&self, $($argument: $type),*) -> Result<$answer, Error> {
            match self {
                Self::Store(book) => book.$name($($argument),*).await,
                Self::Server(remote) => remote.$name($($argument),*).await,
            }
        }
    )*};
}

impl Desk {
    either! {
        plan(draft: &Draft) -> Plan;
        runs(query: &RunQuery) -> RunPage;
        status(run: &str, at: Option<At>) -> Status;
        graph(run: &str) -> Graph;
        logs(run: &str, query: &LogQuery) -> Vec<Logged>;
        rollback_plan(run: &str, query: &RollbackQuery) -> RollbackPlan;
    }

    /// Shows `visit` a run's history. Only with `in_full` need the lines have their events' own fields.
    pub async fn recount(
        &self,
        run: &str,
        query: HistoryQuery,
        follow: bool,
        in_full: bool,
        visit: &dyn Fn(Vec<Line>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self {
            Self::Store(book) => book.recount(run, query, follow, in_full, visit).await,
            Self::Server(remote) => remote.recount(run, query, follow, visit).await,
        }
    }

    pub async fn find(&self, run: &str) -> Result<RunId, Error> {
        match self {
            Self::Store(book) => Ok(book.find(run).await?.id),
            Self::Server(remote) => Ok(RunId(remote.status(run, None).await?.id)),
        }
    }

    pub async fn every_run(&self, query: RunQuery) -> Result<Vec<Listed>, Error> {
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
            Self::Store(book) => {
                let infos = book.store().list(Query { undriven: true, ..Query::default() }).await?;
                infos.into_iter().rev().map(|info| info.id).collect()
            }
            Self::Server(_) => {
                let runs = self.every_run(RunQuery { unfinished: true, ..RunQuery::default() }).await?;
                runs.into_iter().rev().map(|run| run.id).collect()
            }
        })
    }

    pub async fn submit(&self, draft: &Draft) -> Result<Submitted, Error> {
        match self {
            Self::Store(book) => book.submit(draft, user()).await,
            Self::Server(remote) => Ok(Submitted { accepted: remote.submit(draft).await?, session: None }),
        }
    }

    pub async fn steer(&self, run: &str, action: Action, order: Order) -> Result<Steered, Error> {
        match self {
            Self::Store(book) => book.steer(run, action, order, user()).await,
            Self::Server(remote) => remote.steer(run, action, &order).await,
        }
    }

    /// Stays with a run for as long as `conduct` says.
    pub async fn attend(&self, part: Part, conduct: Conduct, progress: &Progress) -> Result<Parting, Error> {
        match self {
            Self::Store(book) => {
                let reader = book.attend(&part.id, part.role, conduct, progress).await?;
                let run = reader.core().state();
                let (is_finished, verdict) = (run.is_finished(), run.convergence().is_in_step());
                Ok(Parting { status: book.status_of(reader).await?, is_finished, verdict })
            }
            Self::Server(remote) => Box::pin(watch(remote, part, conduct, progress)).await,
        }
    }
}

/// Shows what the server does with a run, and leaves when a process in the same role on the store would.
async fn watch(remote: &Remote, part: Part, conduct: Conduct, progress: &Progress) -> Result<Parting, Error> {
    let Part { id: RunId(id), role, is_new } = part;
    let (mut is_finished, mut verdict) = (false, None);
    let mut show = |Sighting { news, outlook, .. }: Sighting| {
        progress.tell(&id, news);
        let Some(outlook) = outlook else { return ControlFlow::Continue(()) };
        progress.draw(&id, outlook.gauge);
        (is_finished, verdict) = (outlook.finished, outlook.in_step);
        let stays = conduct.stay || outlook.works_while_waiting && matches!(role, Role::Driver);
        let is_over =
            is_finished || outlook.waiting && !stays || matches!(role, Role::Witness) && verdict.is_some();
        if is_over { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let remark = |text: &str| progress.remark(text);
    let watching = remote.watch(&id, is_new.then_some(1), &remark, &mut show);
    if conduct.leave.run_until_cancelled(watching).await.transpose()?.is_none() {
        progress.remark(&format!("Run {id} goes on at the server. To stop it: rollbook cancel {id}"));
    }
    Ok(Parting { status: remote.status(&id, None).await?, is_finished, verdict })
}
