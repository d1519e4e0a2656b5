//! The commands for a server's runbooks. Only the server has their definitions.

use super::{Client, Interrupts, Invocation};
use crate::{
    operations::{Proposal, Submitted},
    prelude::*,
    remote::Remote,
    terminal,
};

impl Invocation {
    async fn runbook_server(&self) -> Result<&Remote, Error> {
        if self.options.connection.server.is_some()
            && let Client::Server(remote) = self.client().await?
        {
            return Ok(remote);
        }
        Err(Error::Usage(
            "runbooks are offered by a server; give --server URL, or set ROLLBOOK_SERVER".into(),
        ))
    }

    pub(super) async fn runbooks(&self) -> Result<(), Error> {
        let runbooks = self.runbook_server().await?.runbooks().await?;
        self.printer.print(&runbooks, || terminal::runbooks::list(&runbooks))
    }

    pub(super) async fn plan_runbook(&self, proposal: &Proposal) -> Result<(), Error> {
        let plan = self.runbook_server().await?.plan(proposal).await?;
        self.printer.print(&plan, || terminal::plan::render(&plan))
    }

    pub(super) async fn submit_runbook(&self, proposal: &Proposal) -> Result<(), Error> {
        let accepted = self.runbook_server().await?.submit(proposal).await?;
        self.announce(&accepted, false).await?;
        self.printer.print(&accepted, || accepted.id.to_string())
    }

    pub(super) async fn run_runbook(&self, proposal: &Proposal, stay: bool) -> Result<Exit, Error> {
        let (server, interrupts) = (self.runbook_server().await?, Interrupts::new()?);
        let submitted = Submitted { accepted: server.submit(proposal).await?, session: None };
        self.follow(vec![submitted.into()], stay, false, interrupts).await
    }
}
