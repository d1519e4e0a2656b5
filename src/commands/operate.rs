//! The commands with which an operator steers a run.

use std::io::IsTerminal;

use rollbook_workflows::run::Verb;

use super::{Call, Desk};
use crate::{
    cli::{Answer, Operator},
    error::{Error, Exit},
    operations::{Action, Order, RollbackQuery, Steered},
    terminal::{self, note},
};

impl Call {
    pub(super) async fn answer(
        &self,
        verb: Verb,
        Answer { operator, wait_id, place, all }: Answer,
    ) -> Result<(), Error> {
        let order = Order { wait: wait_id, member: place.member, step: place.step, all, ..Order::default() };
        self.operate(operator, Action::Answer(verb), order).await
    }

    pub(super) async fn rollback(
        &self,
        mut operator: Operator,
        only_plan: bool,
        yes: bool,
        ignore_windows: bool,
    ) -> Result<Exit, Error> {
        let desk = self.desk().await?;
        // A name may come to mean another run while the person thinks.
        let id = desk.find(&operator.run.run).await?.0;
        let plan = desk.rollback_plan(&id, &RollbackQuery { vet: !only_plan, ignore_windows }).await?;
        let text = || terminal::plan::rollback(&plan);
        if only_plan {
            return self.printer.print(&plan, text).map(|()| Exit::Success);
        }
        terminal::styled_note(&text());
        if !yes && !confirm(&format!("Roll back run {id}?")).await? {
            return Ok(Exit::Failure);
        }
        operator.run.run = id;
        self.operate(operator, Action::Rollback, Order { ignore_windows, ..Order::default() }).await?;
        Ok(Exit::Success)
    }

    pub(super) async fn operate(
        &self,
        operator: Operator,
        action: Action,
        order: Order,
    ) -> Result<(), Error> {
        let desk = self.desk().await?;
        let steered =
            desk.steer(&operator.run.run, action, Order { reason: operator.why.reason, ..order }).await?;
        let Steered { id, state, driver, finished, unread, .. } = &steered;
        self.printer.print(&steered, || match driver {
            _ if *finished => format!("Recorded. Run {id} has ended: {state}."),
            Some(driver) if *unread => {
                format!("Recorded, but {driver}, which drives run {id}, has not read it yet.")
            }
            _ if action == Action::Pause => {
                format!("Recorded. Run {id} starts nothing new until: rollbook resume {id}")
            }
            Some(driver) => format!("Recorded. Run {id} is driven by {driver}."),
            None if matches!(desk, Desk::Server(_)) => format!("Recorded. The server carries run {id} on."),
            None => format!("Recorded. No engine drives run {id}; to carry on: rollbook resume {id}"),
        })
    }
}

pub async fn confirm(question: &str) -> Result<bool, Error> {
    if !std::io::stdin().is_terminal() {
        return Err(Error::Usage("there is no terminal to ask on; give --yes to go ahead".into()));
    }
    terminal::prompt(&format!("{question} [y/N] "));
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose());
    let answer = line.await.map_err(std::io::Error::other)??.unwrap_or_default();
    let is_yes = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    if !is_yes {
        note("Nothing was changed.");
    }
    Ok(is_yes)
}
