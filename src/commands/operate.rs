//! The commands with which an operator controls a run.

use super::{Client, Invocation};
use crate::{
    cli::{Answer, Operator},
    operations::Action,
    prelude::*,
    terminal::{self, note},
};

impl Invocation {
    pub(super) async fn answer(&self, verb: Verb, answer: Answer) -> Result<(), Error> {
        let Answer { operator, wait_id, place, all } = answer;
        let order = Order { wait: wait_id, member: place.member, step: place.step, all, ..Order::default() };
        self.operate(operator, Action::Answer(verb), order).await
    }

    /// Shows what is to be approved, and then approves it. On a terminal, an approval under a rule is confirmed first.
    pub(super) async fn approve(&self, mut answer: Answer, yes: bool) -> Result<Exit, Error> {
        let status = self.client().await?.status(&answer.operator.run.run, None).await?;
        let fits =
            |wanted: &Option<String>, found: Option<&String>| wanted.is_none() || wanted.as_ref() == found;
        let meant = Vec::from_iter(status.waits.iter().filter(|wait| {
            wait.answers.contains(&Verb::Approve)
                && fits(&answer.wait_id, Some(&wait.id))
                && fits(&answer.place.member, wait.member.as_ref())
                && fits(&answer.place.step, wait.step.as_ref())
        }));
        let is_clear = meant.len() == 1 || answer.all || answer.place.member.is_some();
        let shown = Vec::from_iter(meant.iter().filter(|wait| is_clear && !wait.facts().is_empty()));
        shown.iter().for_each(|wait| note(terminal::status::question(wait).trim_end()));
        let ruled = Vec::from_iter(shown.iter().filter_map(|wait| {
            let approval = wait.approval.as_ref()?;
            Some(approval.rule.as_ref()?.count - approval.approved_by.len() - 1)
        }));
        if !ruled.is_empty() && !yes && std::io::stdin().is_terminal() && !confirm("Approve?").await? {
            return Ok(Exit::Failure);
        }
        // The approval is for what was shown, even if the name or the question has moved on since.
        answer.operator.run.run.clone_from(&status.id);
        if let [only] = &meant[..] {
            answer.wait_id = Some(only.id.clone());
        }
        self.answer(Verb::Approve, answer).await?;
        if let Some(missing) = ruled.into_iter().max().filter(|missing| *missing > 0) {
            note(format!("The run still waits: {missing} more must approve."));
        }
        Ok(Exit::Success)
    }

    pub(super) async fn rollback(
        &self,
        mut operator: Operator,
        only_plan: bool,
        yes: bool,
        ignore_windows: bool,
    ) -> Result<Exit, Error> {
        let client = self.client().await?;
        // Resolve the name now, since it may refer to a newer run by the time the person confirms.
        let id = client.find(&operator.run.run).await?.0;
        let plan = client.rollback_plan(&id, &RollbackQuery { vet: !only_plan, ignore_windows }).await?;
        let text = || terminal::plan::rollback(&plan);
        if only_plan {
            return self.printer.print(&plan, text).map(|()| Exit::Success);
        }
        terminal::styled_note(&text());
        if !yes && !confirm(&format!("Roll back run {id}?")).await? {
            return Ok(Exit::Failure);
        }
        operator.run.run = id;
        let order = Order { ignore_windows, plan: (!yes).then_some(plan.id), ..Order::default() };
        self.operate(operator, Action::Rollback, order).await?;
        Ok(Exit::Success)
    }

    pub(super) async fn operate(&self, args: Operator, action: Action, order: Order) -> Result<(), Error> {
        let client = self.client().await?;
        let given_up =
            order.member.clone().filter(|_| action == Action::Answer(Verb::Skip) && order.step.is_none());
        let receipt =
            client.control(&args.run.run, action, Order { reason: args.why.reason, ..order }).await?;
        if let Some(member) = given_up
            && client.status(&receipt.id.0, None).await.is_ok_and(|status| !status.budgets.is_empty())
        {
            terminal::note(format!("{member} no longer counts against this run's budget."));
        }
        let Receipt { id, state, driver, finished, unread, .. } = &receipt;
        self.printer.print(&receipt, || match driver {
            _ if *finished => format!("Recorded. Run {id} has ended: {state}."),
            Some(driver) if *unread => {
                format!("Recorded, but {driver}, which is running {id}, has not read it yet.")
            }
            _ if action == Action::Pause => {
                format!("Recorded. Run {id} starts nothing new until: rollbook resume {id}")
            }
            Some(driver) => format!("Recorded. Run {id} is being run by {driver}."),
            None if matches!(client, Client::Server(_)) => {
                format!("Recorded. The server continues run {id}.")
            }
            None => {
                format!("Recorded. No rollbook process is running {id}. Continue with: rollbook resume {id}")
            }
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
