//! Delivers an operator's signal to a run, whichever process drives it.

use std::{sync::Arc, time::Duration};

use rollbook_storage::{
    Error as StoreError, RunId, Store,
    internal::{Bytes, Until},
};

use super::{Error, Reader, Result, Session, broken, clock::Clock};
use crate::{
    Actor, Core, CoreError, Entry, Refusal, Role, Workflow,
    core::CoreExt,
    entry::{decode, encode},
};

/// How long a sender waits for the driver to accept or refuse a signal.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The result of sending a signal.
pub struct Delivery<W: Workflow> {
    /// The run's state after the signal was sent.
    pub reader: Reader<W>,
    /// The process that drives the run, if any does.
    pub driver: Option<String>,
    /// Whether the signal is still in the inbox, because that process has not read it yet.
    pub unread: bool,
}

/// Records a signal in the run's history if no process drives the run, and otherwise puts it in the run's
/// inbox.
///
/// With `settle`, a run without a driver also advances as far as it can without starting any work.
pub async fn signal<W: Workflow>(
    mut reader: Reader<W>,
    signal: W::Signal,
    by: Actor,
    settle: bool,
) -> Result<Delivery<W>> {
    reader.core.state().admit_from(&signal, &by, Clock::of(&reader.core).now())?;
    let (store, run) = (reader.store.clone(), reader.run.clone());
    let mut sent = None;
    loop {
        let driver = match Session::<W>::acquire(store.clone(), &run).await {
            Ok(mut session) => {
                // A signal that has been sent already is read from the inbox.
                let unsent = if sent.is_none() { Some((&signal, &by)) } else { None };
                let recorded = record(&mut session, unsent, settle).await;
                session.close().await?;
                recorded?;
                None
            }
            Err(Error::Store(StoreError::Driven { driver, .. })) => Some(driver),
            Err(error) => return Err(error),
        };
        if driver.is_some() && sent.is_none() {
            let body = encode_signal::<W>(&signal, &by).map_err(broken(&run))?;
            sent = Some(store.send(&run, body).await?);
        }
        let mut unread = false;
        if driver.is_some() {
            let moves =
                store.wait(Until::RunMoves { run: run.clone(), head: reader.core.head(), driven: true });
            unread = tokio::time::timeout(ANSWER_TIMEOUT, moves).await.is_err();
        }
        let mut answer = None;
        let is_ours = |by: &Actor| sent.is_some() && by.message == sent;
        let find_answer = |_: &Core<W>, entries: &[Entry<W::Event>]| {
            if let Some(entry) = entries.iter().find(|entry| entry.by.as_ref().is_some_and(is_ours)) {
                answer = Some(entry.role.clone());
            }
        };
        reader.catch_up(find_answer).await?;
        match answer {
            Some(Some(Role::Refuses(reason))) => return Err(Refusal(reason).into()),
            None if driver.is_some() && !unread => {}
            _ => return Ok(Delivery { reader, driver, unread: unread && answer.is_none() }),
        }
    }
}

/// Encodes a signal as an inbox message.
pub fn encode_signal<W: Workflow>(signal: &W::Signal, by: &Actor) -> Result<Bytes, CoreError> {
    encode(&(by, signal)).map(Bytes::from).map_err(|cause| CoreError::at(0, cause))
}

/// The signals in a run's inbox.
pub async fn unread_signals<W: Workflow>(store: &dyn Store, run: &RunId) -> Result<Vec<(Actor, W::Signal)>> {
    Ok(store.inbox(run).await?.iter().filter_map(|message| decode(&message.body).ok()).collect())
}

/// Records the signals in a run's inbox. Does nothing if a process drives the run, because that process will.
pub async fn record_inbox<W: Workflow>(store: Arc<dyn Store>, run: &RunId) -> Result<()> {
    let mut session = match Session::<W>::acquire(store, run).await {
        Err(Error::Store(StoreError::Driven { .. })) => return Ok(()),
        session => session?,
    };
    let recorded = record(&mut session, None, false).await;
    session.close().await.and(recorded)
}

async fn record<W: Workflow>(
    session: &mut Session<W>,
    signal: Option<(&W::Signal, &Actor)>,
    settle: bool,
) -> Result<()> {
    session.read_inbox().await?;
    let refusal = match signal {
        Some((signal, by)) => session.input(|core, now| core.signal(signal, by, now))?,
        None => None,
    };
    loop {
        let is_done_deciding = !settle || refusal.is_some() || session.input(Core::advance_idle)?;
        session.commit().await?;
        if is_done_deciding {
            return refusal.map_or(Ok(()), |refusal| Err(refusal.into()));
        }
    }
}
