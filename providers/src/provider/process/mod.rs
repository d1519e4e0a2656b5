//! Processes on this host as instances.
//!
//! The `launcher` writes a record of itself and then becomes the user's program, all under the lock of the
//! `records`. The engine only asks for that, so its death at any moment leaves either both or neither.

pub mod launcher;
mod records;
pub mod relay;

use std::io;

use async_trait::async_trait;
use rollbook_engine::Period;
use rollbook_workflows::{definition::Command, effect::Output, members::Member, provider::Tags};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use self::{
    launcher::Launch,
    records::{Record, Records},
};
use super::contract::{Answer, Blueprint, Context, Provider};
use crate::{
    command::{self, Error},
    report::End,
};

pub struct Processes<'a> {
    pub command: &'a Command,
    pub grace: Period,
    pub context: Context<'a>,
}

impl Processes<'_> {
    fn records(&self) -> Records {
        Records::beside(self.context.commands.spool())
    }

    /// Reading `/proc` and waiting for the lock both block.
    async fn with_records<T: Send + 'static>(
        &self,
        work: impl FnOnce(Records) -> Result<T, Error> + Send + 'static,
    ) -> Answer<T> {
        let records = self.records();
        let result = tokio::task::spawn_blocking(|| work(records)).await;
        Ok(result.map_err(End::failed)?.map_err(End::failed)?)
    }

    /// Gives what the launcher has said by the time that it is the program, or gone.
    async fn launch(&self, launch: &Launch) -> Answer<Vec<u8>> {
        let order = serde_json::to_vec(launch).map_err(End::failed)?;
        let start = || {
            let mut child = self.context.commands.program().arg0(launcher::NAME).spawn()?;
            let pipes = child.stdin.take().zip(child.stdout.take());
            tokio::spawn(async move { child.wait().await });
            pipes.ok_or(io::Error::from(io::ErrorKind::BrokenPipe))
        };
        let (mut input, mut output) =
            start().map_err(|error| End::failed(format!("cannot start a process: {error}")))?;
        let exchange = async {
            // A launcher that does not take the order is gone, which its silence says.
            let _ = input.write_all(&order).await;
            drop(input);
            let mut said = Vec::new();
            output.read_to_end(&mut said).await.map(|_| said)
        };
        let limit = self.context.request.timeout;
        match self.context.stop.run_until_cancelled(timeout(limit.into(), exchange)).await {
            Some(Ok(Ok(said))) => Ok(said),
            Some(Ok(Err(error))) => {
                Err(End::interrupted(format!("cannot hear from the process: {error}")).into())
            }
            Some(Err(_)) => Err(End::unanswered(format!("the process did not start within {limit}")).into()),
            None => Err(End::interrupted("stopped while the process was starting").into()),
        }
    }
}

#[async_trait]
impl Provider for Processes<'_> {
    async fn list(&self, tags: &Tags) -> Answer<Vec<Member>> {
        let (records, live) = (self.records(), self.with_records(|records| records.live()).await?);
        let is_wanted =
            |record: &Record| tags.iter().all(|(name, value)| record.tags.get(name) == Some(value));
        Ok(live.into_iter().filter(is_wanted).map(|record| member(record, &records)).collect())
    }

    async fn create(&self, blueprint: &Blueprint<'_>) -> Answer<Output> {
        let Context { effect, request, .. } = self.context;
        let mut env = command::variables(request, effect).map_err(End::failed)?;
        env.extend(blueprint.variables().map_err(End::failed)?);
        let launch = Launch {
            records: self.records(),
            key: blueprint.key.to_owned(),
            tags: blueprint.tags.clone(),
            logical_id: blueprint.logical_id.clone(),
            command: self.command.clone(),
            folder: command::folder(effect).map_err(End::failed)?.into(),
            env,
            masked: effect.masked_texts().cloned().collect(),
        };
        let id = launcher::last_word(&self.launch(&launch).await?).map_err(End::failed)?;
        Ok(self.context.created(&id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> Answer<Output> {
        let id = member.id.clone();
        if let Some((group, _held)) = self.with_records(move |records| records.hold(&id)).await? {
            let ended = self.context.stop.run_until_cancelled(group.end_within(self.grace.into(), End::Done));
            ended.await.unwrap_or(End::Stopped).with(Output::default()).succeeded()?;
        }
        self.with_records(|records| records.lock()?.sweep()).await?;
        Ok(Output::default())
    }
}

fn member(record: Record, records: &Records) -> Member {
    let fields = [
        ("address", json!(format!("127.0.0.1:{}", record.port))),
        ("port", json!(record.port.to_string())),
        ("pid", json!(record.group.id().to_string())),
        ("log", json!(records.log(&record.id).to_string_lossy())),
        ("tags", json!(record.tags)),
    ];
    let fields = fields.into_iter().chain(record.logical_id.map(|id| ("logical_id", json!(id))));
    Member { id: record.id, fields: fields.map(|(name, value)| (name.to_owned(), value)).collect() }
}
