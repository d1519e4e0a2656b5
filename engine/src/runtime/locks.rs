//! Locks that runs share, kept in a store's cells.
//!
//! `lock/NAME` names the holder and `note/KEY` is what runs leave for each other. Both change only with
//! a run's events. `waiter/…` is the queue: it gives the order of service and shows cycles.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use chrono::Utc;
use rollbook_storage::{Cell, CellWrite, Error, RunId, Store, Until};
use serde::{Deserialize, Serialize};

use super::patiently;
use crate::{Address, Ending, LockRequest, Note, Shared, Time};

const WAITERS: &str = "waiter/";

/// How often a run looks whether one ahead of it in the queue still has an engine.
const QUEUE_PATIENCE: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Waiter {
    run: RunId,
    lock: String,
    within: Vec<String>,
    since: Time,
}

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

pub(super) fn write(run: &RunId, change: &Shared) -> CellWrite {
    let (key, expect, value) = match change {
        Shared::Take(name) => (lock_key(name), Some(0), Some(&run.0)),
        Shared::Give(name) => (lock_key(name), None, None),
        Shared::Leave(at) => (waiter_key(run, at), None, None),
        Shared::Note(note) => (note_key(&note.key), None, note.text.as_ref()),
    };
    CellWrite { key, expect, value: value.map(|value| value.clone().into_bytes().into()) }
}

/// The run that holds a lock.
pub async fn holder(store: &dyn Store, lock: &str) -> Result<Option<String>, Error> {
    Ok(store.cell(&lock_key(lock)).await?.as_ref().map(text))
}

/// What the holders of a lock last noted on it.
pub async fn memo(store: &dyn Store, lock: &str) -> Result<Option<String>, Error> {
    Ok(store.cell(&note_key(&Note::lock_key(lock))).await?.as_ref().map(text))
}

/// The notes whose keys start with `prefix`, by the rest of their keys.
pub async fn notes(store: &dyn Store, prefix: &str) -> Result<BTreeMap<String, String>, Error> {
    let prefix = note_key(prefix);
    let cells = patiently(|| store.cells(&prefix)).await?;
    Ok(cells
        .iter()
        .filter_map(|cell| Some((cell.key.strip_prefix(&prefix)?.to_owned(), text(cell))))
        .collect())
}

/// Waits until the lock is free and it is this run's turn, or until there is news of its holder.
pub(super) async fn wait<O>(
    store: &dyn Store,
    run: &RunId,
    at: &Address,
    request: &LockRequest,
) -> Result<Ending<O>, Error> {
    let (key, own_key) = (lock_key(&request.name), waiter_key(run, at));
    loop {
        let (own, others): (Vec<_>, Vec<_>) =
            store.cells(WAITERS).await?.into_iter().partition(|cell| cell.key == own_key);
        let read = |cells: &[Cell]| -> Vec<Waiter> {
            cells.iter().filter_map(|cell| serde_json::from_slice(&cell.value).ok()).collect()
        };
        let (queued, others) = (read(&own).pop(), read(&others));

        let Some(held) = store.cell(&key).await? else {
            let since = queued.map_or(Time::MAX_UTC, |waiter| waiter.since);
            if is_anyone_ahead(store, &others, &request.name, since).await? {
                tokio::time::sleep(QUEUE_PATIENCE).await;
                continue;
            }
            return Ok(Ending::Locked { memo: memo(store, &request.name).await? });
        };
        if queued.is_none() {
            // Joining before looking for a cycle means that of two runs which close one, at least one sees it.
            let (lock, within) = (request.name.clone(), request.within.clone());
            let waiter = serde_json::json!(Waiter { run: run.clone(), lock, within, since: Utc::now() });
            let value = Some(waiter.to_string().into_bytes().into());
            store.write_cells(vec![CellWrite { key: own_key.clone(), expect: None, value }]).await?;
            continue;
        }
        let holder = text(&held);
        if closes_cycle(&others, request) {
            return Ok(Ending::Deadlock { holder });
        }
        if request.holder.as_ref() != Some(&holder) {
            return Ok(Ending::Busy { holder });
        }
        store.wait(Until::CellChanges { key: key.clone(), version: held.version }).await?;
    }
}

/// A run with no engine keeps its place, but holds nobody up.
async fn is_anyone_ahead(
    store: &dyn Store,
    waiters: &[Waiter],
    lock: &str,
    since: Time,
) -> Result<bool, Error> {
    for waiter in waiters.iter().filter(|waiter| waiter.lock == lock && waiter.since < since) {
        match store.info(&waiter.run).await {
            Ok(info) if info.driver.is_some() && !info.finished => return Ok(true),
            Ok(_) | Err(Error::NoRun(_) | Error::Pruned(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

fn closes_cycle(waiters: &[Waiter], request: &LockRequest) -> bool {
    let mut seen = BTreeSet::new();
    let mut wanted = vec![&request.name];
    while let Some(lock) = wanted.pop() {
        if request.within.contains(lock) {
            return true;
        }
        if seen.insert(lock) {
            wanted.extend(
                waiters.iter().filter(|waiter| waiter.within.contains(lock)).map(|waiter| &waiter.lock),
            );
        }
    }
    false
}
