//! A run that this process has leased, and so may append to.

use std::{io::BufWriter, sync::Arc};

use chrono::Utc;
use lz4_flex::frame::FrameEncoder;
use rollbook_storage::{
    Error as StoreError, RunId, Store,
    internal::{Bytes, CellWrite, Commit, Lease, Message, Snapshot, export},
};

use super::{Reader, Result, broken, catch_panic, clock::Clock, locks};
use crate::{
    Actor, Core, CoreError, Refusal, Standing, Time, Workflow,
    core::{Batch, CoreExt},
    entry::{decode, encode, encode_entry},
};

/// No snapshot is taken until the log has grown by this many bytes, because less replays faster than a
/// snapshot is written.
const SHORTEST_SNAPSHOT_TAIL: usize = 256 * 1024;
/// The log must also have grown by this many times the last snapshot's compressed size, which keeps the total cost of
/// snapshots linear in the size of the log.
const TAIL_TO_SNAPSHOT: usize = 2;

/// A leased run. [`close`](Self::close) releases the lease.
pub struct Session<W: Workflow> {
    pub(super) reader: Reader<W>,
    pub(super) lease: Lease,
    pub(super) clock: Clock,
    /// Whether this process has just created the run, in which case the inbox need not be read first.
    pub(super) is_new: bool,
    /// Whether the store has refused a commit that depended on the versions of notes.
    pub(super) is_outdated: bool,
    /// The context with which this process attached to the run, if it did so before the run was passivated.
    pub(super) attached: Option<Box<W::Context>>,
}

impl<W: Workflow> Session<W> {
    /// Stores a new run that begins with this event.
    pub async fn create(
        store: Arc<dyn Store>,
        run: &RunId,
        name: &str,
        first: W::Event,
        by: Actor,
    ) -> Result<Self> {
        let mut core = Box::new(Core::create(first, by, Utc::now()).map_err(broken(run))?);
        let batch = core.take_batch();
        let mut commit = commit_of(run, &core, &batch).map_err(broken(run))?;
        commit.cells.push(CellWrite { key: export::IMPORTING.into(), expect: Some(0), value: None });
        let snapshot_bytes = size(&commit);
        let created = store.create(run, name, commit).await;
        if let Err(StoreError::Conflict(_)) = created {
            export::refuse_partial(&*store).await?;
        }
        let lease = created?;
        let reader = Reader { store, run: run.clone(), core, snapshot_bytes, tail_bytes: 0 };
        Ok(Self {
            clock: Clock::of(&reader.core),
            reader,
            lease,
            is_new: true,
            is_outdated: false,
            attached: None,
        })
    }

    /// Leases a stored run and reads it.
    pub async fn acquire(store: Arc<dyn Store>, run: &RunId) -> Result<Self> {
        let lease = store.acquire(run).await?;
        let load = async {
            export::refuse_partial(&*store).await?;
            Self::load(store.clone(), lease.clone()).await
        };
        let loaded = catch_panic(run, 1, load).await;
        if loaded.is_err() {
            store.release(&lease).await?;
        }
        loaded
    }

    /// Reads a run that is leased already.
    pub(super) async fn load(store: Arc<dyn Store>, lease: Lease) -> Result<Self> {
        let reader = Reader::load(store, &lease.run).await?;
        Ok(Self {
            clock: Clock::of(&reader.core),
            reader,
            lease,
            is_new: false,
            is_outdated: false,
            attached: None,
        })
    }

    /// The run's state.
    pub fn core(&self) -> &Core<W> {
        &self.reader.core
    }

    /// Releases the lease, and returns the state for reading.
    pub async fn close(self) -> Result<Reader<W>> {
        release(&*self.reader.store, &self.lease).await.map(|()| self.reader)
    }

    /// Calls `input` with the core and the run's current time.
    pub(super) fn input<T>(
        &mut self,
        input: impl FnOnce(&mut Core<W>, Time) -> Result<T, CoreError>,
    ) -> Result<T> {
        input(&mut self.reader.core, self.clock.now()).map_err(broken(&self.reader.run))
    }

    /// Applies or refuses every signal in the inbox. Returns the id of the last message.
    pub(super) async fn read_inbox(&mut self) -> Result<Option<u64>> {
        let messages = self.reader.store.inbox(&self.reader.run).await?;
        for Message { id, body } in &messages {
            let message = Some(*id);
            self.input(|core, now| match decode::<(Actor, W::Signal)>(body) {
                Ok((by, signal)) => core.signal(&signal, &Actor { message, ..by }, now).map(drop),
                Err(cause) => {
                    let by = Actor { who: "unknown".into(), reason: None, message };
                    core.refuse(Refusal(format!("the request cannot be read: {cause}")), &by, now)
                }
            })?;
        }
        Ok(messages.last().map(|message| message.id))
    }

    /// Makes the core's batch durable, and returns it. After an error the session must be reloaded.
    pub(super) async fn commit(&mut self) -> Result<Batch<W::Event>> {
        let Reader { store, run, core, snapshot_bytes, tail_bytes } = &mut self.reader;
        let batch = core.take_batch();
        if batch.entries.is_empty() && batch.answered.is_empty() {
            return Ok(batch);
        }
        let commit = commit_of(run, core, &batch).map_err(broken(run))?;
        *tail_bytes += size(&commit);
        let appended = store.append(&self.lease, commit).await;
        self.is_outdated = matches!(appended, Err(StoreError::Conflict(_))) && !batch.checked.is_empty();
        appended?;
        tracing::debug!(%run, head = core.head(), entries = batch.entries.len(), "committed");

        if *tail_bytes > SHORTEST_SNAPSHOT_TAIL.max(*snapshot_bytes * TAIL_TO_SNAPSHOT) {
            let state = compressed_snapshot(core).map_err(broken(run))?;
            (*snapshot_bytes, *tail_bytes) = (state.len(), 0);
            if let Err(error) = store.save_snapshot(run, Snapshot { seq: core.head(), state }).await {
                tracing::info!(%run, %error, "no snapshot was kept");
            }
        }
        Ok(batch)
    }
}

/// Releases a lease. An unreachable store is not an error, because the store ends the lease once it is
/// reachable.
pub(super) async fn release(store: &dyn Store, lease: &Lease) -> Result<()> {
    match store.release(lease).await {
        Ok(()) | Err(StoreError::Unreachable(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn commit_of<W: Workflow>(run: &RunId, core: &Core<W>, batch: &Batch<W::Event>) -> Result<Commit, CoreError> {
    let summary =
        encode(&core.state().summary(core.activity())).map_err(|cause| CoreError::at(core.head(), cause))?;
    let records = batch.entries.iter().map(|entry| encode_entry(entry).map(Bytes::from));
    let checked = batch.checked.iter().map(locks::checked_write);
    Ok(Commit {
        after: core.head() - batch.entries.len() as u64,
        records: records.collect::<Result<_, _>>()?,
        summary: summary.into(),
        finished: core.standing() == Standing::Finished,
        answered: batch.answered.clone(),
        cells: checked.chain(batch.shared.iter().map(|change| locks::write(run, change))).collect(),
    })
}

/// The state is compressed as it is encoded, since a large fleet's would take a quarter as much memory again.
fn compressed_snapshot<W: Workflow>(core: &Core<W>) -> Result<Bytes, CoreError> {
    let mut out = BufWriter::new(FrameEncoder::new(Vec::new()));
    core.snapshot(&mut out)?;
    let failed = |error: &dyn std::error::Error| CoreError::at(core.head(), error.to_string());
    let encoder = out.into_inner().map_err(|error| failed(error.error()))?;
    Ok(encoder.finish().map_err(|error| failed(&error))?.into())
}

fn size(commit: &Commit) -> usize {
    commit.records.iter().map(|record| record.len()).sum()
}
