//! What a pass reads before it decides anything: the record, the resource and its run.

use rollbook_providers::has_ended;
use rollbook_workflows::definition::Definition;
use serde_json::Value;

use super::{
    record::{Record, RunEnd, RunOrder},
    worker::{Interruption, Result, Worker},
};
use crate::prelude::*;

/// A resource's run, as the store has it now.
pub struct RunView {
    pub info: RunInfo,
    pub status: Status,
    /// The newest definition and purpose that it has been given.
    pub latest: (Definition, Purpose),
    pub is_paused: bool,
    /// Whether a looping run has reached its goal or fails to. It is `None` while the run is at work.
    pub is_in_step: Option<bool>,
}

impl RunView {
    pub fn end(&self) -> Option<RunEnd> {
        let Status { summary, cause, .. } = &self.status;
        let end = RunEnd {
            state: summary.state,
            cause: cause.clone(),
            needs_attention: self.status.needs_attention(),
        };
        has_ended(&self.info).then_some(end)
    }
}

/// What a pass has read.
pub struct Situation {
    pub record: Record,
    pub object: Value,
    pub run: Option<RunView>,
    pub is_due: bool,
}

impl Situation {
    pub fn is_deleted(&self) -> bool {
        self.object["metadata"]["deletionTimestamp"].is_string()
    }

    /// What the resource's author has asked for, in a message's words.
    pub fn request(&self) -> &'static str {
        if self.is_deleted() { "the deletion" } else { "the change" }
    }

    /// The record's order, unless that was for an earlier resource of the same name.
    pub fn own_order(&self) -> Option<&RunOrder> {
        self.record.order.as_ref().filter(|order| self.object["metadata"]["uid"] == *order.inputs.uid)
    }

    pub fn unfinished_run(&self) -> Option<&RunView> {
        self.run.as_ref().filter(|run| !has_ended(&run.info))
    }
}

impl Worker {
    /// The record is read before anything in the cluster. So an order always rests on later inputs than the one that it
    /// replaces, whichever server wrote that.
    pub(super) async fn read_situation(&self, is_due: bool) -> Result<Situation> {
        let Self { controller, key, .. } = self;
        let record = controller.read_record(key).await?;
        let object = controller.cluster.get(&key.resource(), &key.name).await?.unwrap_or_default();
        let run = self.read_run(&record).await?;
        Ok(Situation { record, object, run, is_due })
    }

    async fn read_run(&self, record: &Record) -> Result<Option<RunView>> {
        let Some(id) = record.order.as_ref().filter(|it| it.is_stored).and_then(|it| it.run.as_ref()) else {
            return Ok(None);
        };
        let service = &self.controller.service;
        let info = match service.store().info(id).await {
            Err(StoreError::Pruned(_) | StoreError::NoRun(_)) => return Ok(None),
            info => info.map_err(Error::from)?,
        };
        let reader = service.read(id).await?;
        if reader.core().head() != info.head {
            return Err(Interruption::Conflict);
        }
        let run = reader.core().state();
        let latest = (run.latest().definition.clone(), run.latest().purpose);
        let (is_paused, is_in_step) = (run.is_paused(), run.convergence().is_in_step());
        Ok(Some(RunView { info, latest, is_paused, is_in_step, status: service.status_of(reader).await? }))
    }
}
