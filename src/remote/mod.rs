//! The operations, as a server carries them out for `--server`.

mod client;
mod stream;

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use clap::Args;
use rollbook_workflows::run::{Line, Plan, RollbackPlan, Status};

use self::client::HttpClient;
use crate::{
    error::Error,
    limits::{LONGEST_PAGE, SERVER_TIMEOUT},
    operations::{
        Accepted, Action, At, BudgetRecord, CommandNews, FreezeProposal, FreezeSet, Graph, HistoryPage,
        HistoryQuery, LogQuery, MemberQuery, MemberRecord, Order, PermitProposal, PermitRelease,
        ProgressUpdate, Proposal, Receipt, Rerun, RollbackQuery, RunPage, RunQuery, Runbook, StatusQuery,
        StepLog, Unfreeze, WatchQuery,
    },
    terminal::note,
};

#[derive(Args)]
pub struct Connection {
    /// Send the command to this server, with the token in ROLLBOOK_TOKEN or --token-file
    #[arg(long, global = true, env = "ROLLBOOK_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// The file with the server's token [default: for a server on this host, the token that it made]
    #[arg(long, global = true, env = "ROLLBOOK_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Verify the server with only these CA certificates, in PEM
    #[arg(long, global = true, env = "ROLLBOOK_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
}

pub struct Remote(HttpClient);

impl Remote {
    /// Makes a client without contacting the server. `store` is where a server on this host may have left its
    /// token.
    pub fn new(url: &str, connection: &Connection, store: Option<&Path>) -> Result<Self, Error> {
        HttpClient::new(url, connection, store).map(Self)
    }

    /// This request has no timeout, because planning takes as long as the definition's own timeouts allow.
    pub async fn plan(&self, proposal: &Proposal) -> Result<Plan, Error> {
        self.0.post(&["plan"], proposal, None).await
    }

    pub async fn submit(&self, proposal: &Proposal) -> Result<Accepted, Error> {
        self.0.post(&["runs"], proposal, Some(SERVER_TIMEOUT)).await
    }

    pub async fn runbooks(&self) -> Result<Vec<Runbook>, Error> {
        self.0.get(&["runbooks"], &()).await
    }

    pub async fn rerun(&self, run: &str, rerun: &Rerun) -> Result<Accepted, Error> {
        self.0.post(&["runs", run, "rerun"], rerun, Some(SERVER_TIMEOUT)).await
    }

    pub async fn control(&self, run: &str, action: Action, order: &Order) -> Result<Receipt, Error> {
        self.0.post(&["runs", run, action.name()], order, Some(SERVER_TIMEOUT)).await
    }

    /// This request has no timeout, because it takes as long as the standing budgets' checks do.
    pub async fn acquire(&self, proposal: &PermitProposal) -> Result<Accepted, Error> {
        self.0.post(&["permits"], proposal, None).await
    }

    pub async fn release_permits(&self, release: &PermitRelease) -> Result<Vec<Receipt>, Error> {
        self.0.post(&["permits", "release"], release, Some(SERVER_TIMEOUT)).await
    }

    pub async fn report_command(&self, run: &str, news: &CommandNews) -> Result<Receipt, Error> {
        self.0.post(&["runs", run, "command"], news, Some(SERVER_TIMEOUT)).await
    }

    pub async fn freeze(&self, proposal: &FreezeProposal) -> Result<FreezeSet, Error> {
        self.0.post(&["freeze"], proposal, Some(SERVER_TIMEOUT)).await
    }

    pub async fn unfreeze(&self, unfreeze: &Unfreeze) -> Result<Vec<Receipt>, Error> {
        self.0.post(&["unfreeze"], unfreeze, Some(SERVER_TIMEOUT)).await
    }

    pub async fn members(&self, query: &MemberQuery) -> Result<Vec<MemberRecord>, Error> {
        self.0.get(&["members"], query).await
    }

    pub async fn budgets(&self) -> Result<Vec<BudgetRecord>, Error> {
        self.0.get(&["budgets"], &()).await
    }

    pub async fn runs(&self, query: &RunQuery) -> Result<RunPage, Error> {
        self.0.get(&["runs"], query).await
    }

    pub async fn status(&self, run: &str, at: Option<At>) -> Result<Status, Error> {
        self.0.get(&["runs", run], &StatusQuery { at: at.map(|at| at.to_string()), member: None }).await
    }

    pub async fn graph(&self, run: &str) -> Result<Graph, Error> {
        self.0.get(&["runs", run, "graph"], &()).await
    }

    pub async fn logs(&self, run: &str, query: &LogQuery) -> Result<Vec<StepLog>, Error> {
        self.0.get(&["runs", run, "logs"], query).await
    }

    pub async fn rollback_plan(&self, run: &str, query: &RollbackQuery) -> Result<RollbackPlan, Error> {
        self.0.get(&["runs", run, "rollback"], query).await
    }

    /// Passes `visit` every history line that matches the query. The server sends every line in full.
    pub async fn read_history(
        &self,
        run: &str,
        mut query: HistoryQuery,
        follow: bool,
        visit: &dyn Fn(Vec<Line>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        // Resolve the name to an id once, because a name may refer to a newer run by the next request.
        let run = &self.status(run, None).await?.id;
        if follow {
            let mut show =
                |data: &str| visit(vec![self.0.decode(data.as_bytes())?]).map(ControlFlow::Continue);
            return self.0.follow(&["runs", run, "events"], &query, &|text| note(text), &mut show).await;
        }
        query.limit = Some(LONGEST_PAGE);
        loop {
            let HistoryPage { events, next } = self.0.get(&["runs", run, "history"], &query).await?;
            let lines = events.into_iter().map(serde_json::from_value).collect::<Result<_, _>>();
            visit(lines.map_err(|cause| self.0.invalid_reply(&cause))?)?;
            query.after = next;
            if next.is_none() {
                return Ok(());
            }
        }
    }

    /// Passes `visit` each progress update, until the run is finished or `visit` breaks.
    pub async fn watch(
        &self,
        run: &str,
        after: Option<u64>,
        remark: &dyn Fn(&str),
        visit: &mut dyn FnMut(ProgressUpdate) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut show = |data: &str| self.0.decode(data.as_bytes()).map(&mut *visit);
        self.0.follow(&["runs", run, "progress"], &WatchQuery { after }, remark, &mut show).await
    }
}
