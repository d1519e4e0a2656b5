//! Processes on this host as instances.
//!
//! The `launcher` writes a record of itself and then execs the user's program, all under the lock of the
//! `records`. The engine only starts the launcher. So whenever the engine dies, either both the record and
//! the process exist, or neither does.

pub mod launcher;
mod records;
pub mod relay;

use rollbook_workflows::definition::Command;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::{
    launcher::Launch,
    records::{ProcessRecord, Records},
};
use super::contract::{NewMember, Provider, Result};
use crate::{
    command::{self, Error},
    prelude::*,
};

pub struct Processes<'a> {
    pub command: &'a Command,
    pub grace: Period,
    pub context: Context<'a>,
}

impl Processes<'_> {
    fn records(&self) -> Records {
        Records::beside(&self.context.host.commands.spool.folder)
    }

    /// Runs `work` on a blocking thread, since reading `/proc` and waiting for the lock both block.
    async fn with_records<T: Send + 'static>(
        &self,
        work: impl FnOnce(Records) -> Result<T, Error> + Send + 'static,
    ) -> Result<T> {
        let records = self.records();
        let result = tokio::task::spawn_blocking(|| work(records)).await;
        Ok(result.map_err(End::failed)?.map_err(End::failed)?)
    }

    /// Starts a launcher, and returns what it has printed by the time that it execs the program or exits.
    async fn launch(&self, launch: &Launch) -> Result<Vec<u8>> {
        let input_json = serde_json::to_vec(launch).map_err(End::failed)?;
        let pipes = self.context.host.commands.client.spawn(launcher::NAME.as_ref());
        let (mut input, mut output) =
            pipes.map_err(|error| End::failed(format!("cannot start a process: {error}")))?;
        let exchange = async {
            // A write error means that the launcher has died, which its empty output then shows.
            let _ = input.write_all(&input_json).await;
            drop(input);
            let mut printed = Vec::new();
            output.read_to_end(&mut printed).await.map(|_| printed)
        };
        let limit = self.context.request.timeout;
        let end = match self.context.stop.run_until_cancelled(timeout(limit.into(), exchange)).await {
            Some(Ok(Ok(printed))) => return Ok(printed),
            Some(Ok(Err(error))) => End::interrupted(format!("cannot read the process's output: {error}")),
            Some(Err(_)) => End::unanswered(format!("the process did not start within {limit}")),
            None => End::interrupted("stopped while the process was starting"),
        };
        Err(end.into())
    }
}

#[async_trait]
impl Provider for Processes<'_> {
    async fn list(&self, tags: &Tags) -> Result<Vec<Member>> {
        let (records, live) = (self.records(), self.with_records(|records| records.live()).await?);
        let is_wanted =
            |record: &ProcessRecord| tags.iter().all(|(name, value)| record.tags.get(name) == Some(value));
        Ok(live.into_iter().filter(is_wanted).map(|record| member(record, &records)).collect())
    }

    async fn create(&self, new: &NewMember<'_>) -> Result<Output> {
        let effect = self.context.effect;
        let mut env = command::variables(self.context).map_err(End::failed)?;
        env.extend(new.variables().map_err(End::failed)?);
        let launch = Launch {
            records: self.records(),
            key: new.key.to_owned(),
            tags: new.tags.clone(),
            logical_id: new.logical_id.clone(),
            command: self.command.clone(),
            folder: command::folder(effect).map_err(End::failed)?.into(),
            env,
            masked: effect.masked_texts().cloned().collect(),
        };
        let id = launcher::parse_result(&self.launch(&launch).await?).map_err(End::failed)?;
        Ok(self.context.output(&id))
    }

    async fn destroy(&self, member: &Member, _is_replaced: bool) -> Result<Output> {
        let id = member.id.clone();
        if let Some((group, _held)) = self.with_records(move |records| records.hold(&id)).await? {
            let ended = self.context.stop.run_until_cancelled(group.end_within(self.grace.into(), End::Done));
            ended.await.unwrap_or(End::Stopped).with(Output::default()).succeeded()?;
        }
        self.with_records(|records| records.lock()?.sweep()).await?;
        Ok(Output::default())
    }
}

fn member(record: ProcessRecord, records: &Records) -> Member {
    let fields = [
        ("address", json!(format!("127.0.0.1:{}", record.port))),
        ("port", json!(record.port.to_string())),
        ("pid", json!(record.group.id.to_string())),
        ("log", json!(records.log(&record.id).to_string_lossy())),
        ("tags", json!(record.tags)),
    ];
    let fields = fields.into_iter().chain(record.logical_id.map(|id| ("logical_id", json!(id))));
    Member { id: record.id, fields: fields.map(|(name, value)| (name.to_owned(), value)).collect() }
}
