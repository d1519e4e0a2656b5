//! Locks that runs share, kept in a store's cells.
//!
//! The cell `lock/NAME` names a lock's holder, and `note/KEY` holds a note. Both change only in the same
//! commit as a run's events. The cells under `waiter/` are the queue, which orders the waiters and reveals
//! deadlocks.

use std::collections::BTreeMap;

use chrono::Utc;
use rollbook_storage::{
    Error, RunId, Store,
    internal::{Cell, CellWrite, Until},
};

use super::retry_while_unreachable;
use crate::{
    Address, CheckedNote, Ending, LockRequest,
    core::SharedChange,
    queue::{LockStep, QUEUE_POLL_INTERVAL, Waiter, memo_key, next_lock_step},
};

const WAITERS: &str = "waiter/";

fn lock_key(name: &str) -> String {
    format!("lock/{name}")
}

fn note_key(key: &str) -> String {
    format!("note/{key}")
}

fn waiter_key(run: &RunId, at: &Address) -> String {
    format!("{WAITERS}{run}/{}", serde_json::json!(at))
}

fn text(cell: &Cell) -> String {
    String::from_utf8_lossy(&cell.value).into_owned()
}

pub(super) fn write(run: &RunId, change: &SharedChange) -> CellWrite {
    let (key, expect, value) = match change {
        SharedChange::Take(name) => (lock_key(name), Some(0), Some(&run.0)),
        SharedChange::Give(name) => (lock_key(name), None, None),
        SharedChange::Leave(at) => (waiter_key(run, at), None, None),
        SharedChange::Note(note) => (note_key(&note.key), None, note.text.as_ref()),
    };
    CellWrite { key, expect, value: value.map(|value| value.clone().into_bytes().into()) }
}

pub(super) fn checked_write(CheckedNote { key, version, text }: &CheckedNote) -> CellWrite {
    let value = text.clone().map(|text| text.into_bytes().into());
    CellWrite { key: note_key(key), expect: Some(*version), value }
}

/// Writes notes outside any run's commit, all or none. Returns false if one of them has another version by now.
pub async fn write_notes(store: &dyn Store, notes: &[CheckedNote]) -> Result<bool, Error> {
    match retry_while_unreachable(|| store.write_cells(notes.iter().map(checked_write).collect())).await {
        Err(Error::Conflict(_)) => Ok(false),
        written => written.map(|()| true),
    }
}

/// Like [`notes`], with the version of each note. All are read at one moment.
pub async fn versioned_notes(
    store: &dyn Store,
    prefix: &str,
) -> Result<BTreeMap<String, (u64, String)>, Error> {
    let prefix = note_key(prefix);
    let cells = retry_while_unreachable(|| store.cells(&prefix)).await?;
    let entry = |cell: &Cell| Some((cell.key.strip_prefix(&prefix)?.to_owned(), (cell.version, text(cell))));
    Ok(cells.iter().filter_map(entry).collect())
}

/// The places in the queues of all locks.
pub async fn waiters(store: &dyn Store) -> Result<Vec<Waiter>, Error> {
    Ok(texts(store, WAITERS).await?.values().filter_map(|text| serde_json::from_str(text).ok()).collect())
}

/// The run that holds a lock.
pub async fn holder(store: &dyn Store, lock: &str) -> Result<Option<String>, Error> {
    Ok(store.cell(&lock_key(lock)).await?.as_ref().map(text))
}

/// The run that holds each lock.
pub async fn holders(store: &dyn Store) -> Result<BTreeMap<String, String>, Error> {
    texts(store, &lock_key("")).await
}

/// Frees the locks of a run that no longer exists.
pub async fn break_locks(store: &dyn Store, locks: &[String]) -> Result<(), Error> {
    let free = |lock: &String| CellWrite { key: lock_key(lock), expect: None, value: None };
    store.write_cells(locks.iter().map(free).collect()).await
}

/// The memo that a holder of the lock last wrote.
pub async fn memo(store: &dyn Store, lock: &str) -> Result<Option<String>, Error> {
    Ok(store.cell(&note_key(&memo_key(lock))).await?.as_ref().map(text))
}

/// The notes whose keys start with `prefix`. The prefix is removed from the returned keys.
pub async fn notes(store: &dyn Store, prefix: &str) -> Result<BTreeMap<String, String>, Error> {
    texts(store, &note_key(prefix)).await
}

/// Like [`notes`], but only the first `limit` in the order of their keys.
pub async fn first_notes(
    store: &dyn Store,
    prefix: &str,
    limit: usize,
) -> Result<BTreeMap<String, String>, Error> {
    first_texts(store, &note_key(prefix), limit).await
}

async fn texts(store: &dyn Store, prefix: &str) -> Result<BTreeMap<String, String>, Error> {
    first_texts(store, prefix, usize::MAX).await
}

async fn first_texts(
    store: &dyn Store,
    prefix: &str,
    limit: usize,
) -> Result<BTreeMap<String, String>, Error> {
    let cells = retry_while_unreachable(|| store.first_cells(prefix, limit)).await?;
    let entry = |cell: &Cell| Some((cell.key.strip_prefix(prefix)?.to_owned(), text(cell)));
    Ok(cells.iter().filter_map(entry).collect())
}

/// Waits until the lock is free and this run is next, or until a new holder or a deadlock is found.
pub(super) async fn wait<O: Send + Sync>(
    store: &dyn Store,
    run: &RunId,
    at: &Address,
    request: &LockRequest,
) -> Result<Ending<O>, Error> {
    let (key, own_key) = (lock_key(&request.name), waiter_key(run, at));
    loop {
        let read =
            |cell: Cell| serde_json::from_slice::<Waiter>(&cell.value).ok().map(|waiter| (cell, waiter));
        let (mut own, others): (Vec<_>, Vec<_>) = store
            .cells(WAITERS)
            .await?
            .into_iter()
            .filter_map(read)
            .partition(|(cell, _)| cell.key == own_key);
        let queued = own.pop().map(|(_, waiter)| waiter);
        let (places, others): (Vec<Cell>, Vec<Waiter>) = others.into_iter().unzip();

        let held = store.cell(&key).await?;
        match next_lock_step(request, &run.0, held.as_ref().map(text), queued.as_ref(), &others, Utc::now()) {
            // A waiter learns at once that the one before it has had its turn. It must poll to learn that it has died.
            LockStep::Free(ahead) if is_any_driven(store, &ahead).await? => {
                let is_ahead = |(_, waiter): &(&Cell, &Waiter)| waiter.is_ahead(request, queued.as_ref());
                let previous =
                    places.iter().zip(&others).filter(is_ahead).max_by_key(|(_, waiter)| waiter.since);
                if let Some((Cell { key, version, .. }, _)) = previous {
                    let left = store.wait(Until::CellChanges { key: key.clone(), version: *version });
                    tokio::time::timeout(QUEUE_POLL_INTERVAL.into(), left).await.unwrap_or(Ok(()))?;
                }
            }
            LockStep::Free(_) => return Ok(Ending::Locked { memo: memo(store, &request.name).await? }),
            LockStep::Join(waiter) => {
                let value = Some(serde_json::json!(waiter).to_string().into_bytes().into());
                store.write_cells(vec![CellWrite { key: own_key.clone(), expect: None, value }]).await?;
            }
            LockStep::End(ending) => return Ok(ending),
            LockStep::Wait => {
                let version = held.map_or(0, |held| held.version);
                store.wait(Until::CellChanges { key: key.clone(), version }).await?;
            }
        }
    }
}

async fn is_any_driven(store: &dyn Store, runs: &[String]) -> Result<bool, Error> {
    for run in runs {
        match store.info(&RunId(run.clone())).await {
            // A suspended process, as after Ctrl-Z, would never take its turn, so it does not count.
            Ok(info)
                if info.driver.is_none() || info.finished || store.is_driver_suspended(&info.id).await? => {}
            Ok(_) => return Ok(true),
            Err(Error::NoRun(_) | Error::Pruned(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
