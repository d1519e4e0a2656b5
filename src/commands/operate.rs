//! The commands with which an operator steers a run.

use std::io::IsTerminal;

use chrono::Utc;
use rollbook_engine::{Standing, Workflow, runtime::Reader};
use rollbook_workflows::run::{Run, Signal, Target, Verb};
use serde_json::json;

use super::Call;
use crate::{
    cli::{Answer, Operator},
    error::{Error, Exit},
    operations::actor,
    terminal::{self, note},
};

impl Call {
    pub(super) async fn answer(
        &self,
        verb: Verb,
        Answer { operator, wait_id, place, all }: Answer,
    ) -> Result<(), Error> {
        let target = Target { waits: Vec::from_iter(wait_id), member: place.member, step: place.step, all };
        self.operate(operator, Signal::Answer { verb, target }).await
    }

    pub(super) async fn operate(&self, operator: Operator, signal: Signal) -> Result<(), Error> {
        let book = self.book().await?;
        let reader = book.read(&book.find(&operator.run.run).await?.id).await?;
        self.deliver(reader, signal, operator.why.reason).await
    }

    pub(super) async fn rollback(
        &self,
        operator: Operator,
        only_plan: bool,
        yes: bool,
        ignore_windows: bool,
    ) -> Result<Exit, Error> {
        let book = self.book().await?;
        let reader = book.read(&book.find(&operator.run.run).await?.id).await?;
        let plan = book.rollback_plan(&reader).await?;
        let text = || terminal::plan::rollback(&plan);
        if only_plan {
            return self.printer.print(&plan, text).map(|()| Exit::Success);
        }
        let signal = Signal::Rollback { ignore_windows };
        reader.core().state().admit(&signal, Utc::now())?;
        note(text());
        if !yes && !confirm(&format!("Roll back run {}?", reader.run())).await? {
            return Ok(Exit::Failure);
        }
        self.deliver(reader, signal, operator.why.reason).await.map(|()| Exit::Success)
    }

    async fn deliver(
        &self,
        reader: Reader<Run>,
        signal: Signal,
        reason: Option<String>,
    ) -> Result<(), Error> {
        let is_pause = signal == Signal::Pause;
        let delivery = self.book().await?.signal(reader, signal, actor(reason)).await?;
        let (id, core) = (delivery.reader.run(), delivery.reader.core());
        let state = core.state().summary(core.activity()).state.given(delivery.driver.is_some());
        let text = || match &delivery.driver {
            _ if core.standing() == Standing::Finished => format!("Recorded. Run {id} has ended: {state}."),
            Some(driver) if delivery.unread => {
                format!("Recorded, but {driver} has run {id} and has not read it yet.")
            }
            _ if is_pause => format!("Recorded. Run {id} starts nothing new until: rollbook resume {id}"),
            Some(driver) => format!("Recorded. Run {id} is driven by {driver}."),
            None => format!("Recorded. No engine has run {id}; to carry on: rollbook resume {id}"),
        };
        self.printer.print(&json!({"id": id, "state": state, "driver": delivery.driver}), text)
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
