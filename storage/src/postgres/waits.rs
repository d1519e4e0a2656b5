//! The `wait` calls of one process. A single task checks all of them, with a fixed number of queries.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::limits::{CHECK_PAUSE, POLL};
use super::pool::{ConnectionPool, column, count, signed, text};

use super::notifications::TopicHash;
use crate::{Error, RunId, Until, locked};

const RUNS: &str = "
    SELECT id, pruned, head, driver IS NOT NULL,
        coalesce((SELECT max(m.id) FROM rollbook.messages m WHERE m.run = number), 0)
    FROM rollbook.catalogue WHERE id = ANY ($1)";
const CELLS: &str =
    "SELECT key, version FROM rollbook.cells WHERE hash = ANY (ARRAY(SELECT sha256(unnest($1::bytea[]))))";
const UNDRIVEN: &str = "SELECT id FROM rollbook.catalogue WHERE NOT finished AND driver IS NULL LIMIT $1";
const WITH_MESSAGES: &str =
    "SELECT id FROM rollbook.runs WHERE number = ANY (ARRAY(SELECT DISTINCT run FROM rollbook.messages))";

type Caller = oneshot::Sender<Result<(), Error>>;

#[derive(Default)]
pub struct WaitChecker {
    registry: Mutex<Registry>,
    wakeup: Notify,
}

#[derive(Default)]
struct Registry {
    last: u64,
    parked: HashMap<TopicHash, HashMap<u64, (Arc<Until>, Caller)>>,
    /// The topics to check next.
    due: HashSet<TopicHash>,
    /// Once the store is closed, the error with which every new wait fails.
    closed: Option<Error>,
}

impl Registry {
    fn pick(&self, due: &HashSet<TopicHash>) -> Vec<(TopicHash, u64, Arc<Until>)> {
        let mut picked = Vec::new();
        for (topic, waits) in due.iter().filter_map(|topic| self.parked.get_key_value(topic)) {
            picked.extend(waits.iter().map(|(number, (until, _))| (*topic, *number, until.clone())));
        }
        picked
    }

    fn remove(&mut self, topic: TopicHash, number: u64) -> Option<Caller> {
        let waits = self.parked.get_mut(&topic)?;
        let (_, caller) = waits.remove(&number)?;
        if waits.is_empty() {
            self.parked.remove(&topic);
        }
        Some(caller)
    }
}

/// Removes a wait from the registry when its caller is dropped.
struct Registration<'a>(&'a WaitChecker, TopicHash, u64);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        locked(&self.0.registry).remove(self.1, self.2);
    }
}

impl WaitChecker {
    /// Waits until the condition holds, even across outages of the database.
    pub async fn wait(&self, until: Until) -> Result<(), Error> {
        let (topic, (caller, ended)) = (TopicHash::of(&until), oneshot::channel());
        let _registration = {
            let mut registry = locked(&self.registry);
            if let Some(error) = &registry.closed {
                return Err(error.clone());
            }
            registry.last += 1;
            let number = registry.last;
            registry.parked.entry(topic).or_default().insert(number, (until.into(), caller));
            Registration(self, topic, number)
        };
        self.wake([topic]);
        ended.await.unwrap_or_else(|_| Err(Error::Unusable("the store has been closed".into())))
    }

    /// Schedules a check of the waits on these topics.
    pub fn wake(&self, topics: impl IntoIterator<Item = TopicHash>) {
        let Registry { parked, due, .. } = &mut *locked(&self.registry);
        let is_awaited = |topic: &TopicHash| *topic == TopicHash::ANYTHING || parked.contains_key(topic);
        due.extend(topics.into_iter().filter(is_awaited));
        if !due.is_empty() {
            self.wakeup.notify_one();
        }
    }

    pub fn close(&self, cause: Error) {
        locked(&self.registry).closed = Some(cause.clone());
        self.fail(&cause);
    }

    fn fail(&self, cause: &Error) {
        for (_, caller) in locked(&self.registry).parked.drain().flat_map(|(_, waits)| waits.into_values()) {
            let _ = caller.send(Err(cause.clone()));
        }
    }

    /// Checks the waits for ever. `pool` has the connection that listens for notifications, so each check
    /// also detects whether that connection was lost.
    pub async fn run(self: Arc<Self>, pool: ConnectionPool) {
        let mut next_poll = Instant::now() + POLL;
        loop {
            let _ = timeout_at(next_poll, self.wakeup.notified()).await;
            let mut due = std::mem::take(&mut locked(&self.registry).due);
            if Instant::now() >= next_poll {
                due.insert(TopicHash::ANYTHING);
                next_poll = Instant::now() + POLL;
            }
            match self.check(&pool, &mut due).await {
                Ok(()) => {}
                Err(Error::Unreachable(_)) => self.wake(due),
                Err(error) => self.fail(&error),
            }
            sleep(CHECK_PAUSE).await;
        }
    }

    async fn check(&self, pool: &ConnectionPool, due: &mut HashSet<TopicHash>) -> Result<(), Error> {
        if due.contains(&TopicHash::ANYTHING) {
            self.add_possible(pool, due).await?;
        }
        // The waits are picked before the query, because a later wait must not be judged by older data.
        let asked = locked(&self.registry).pick(due);
        let observed = ObservedState::read(pool, asked.iter().map(|(.., until)| &**until).collect()).await?;
        let mut registry = locked(&self.registry);
        for (topic, number, until) in asked {
            if let Some(end) = observed.outcome(&until)
                && let Some(caller) = registry.remove(topic, number)
            {
                let _ = caller.send(end);
            }
        }
        Ok(())
    }

    /// Adds every topic that may have changed. Every driven run waits for messages but few have any, so one
    /// query lists the runs that have messages instead of checking each wait.
    async fn add_possible(&self, pool: &ConnectionPool, due: &mut HashSet<TopicHash>) -> Result<(), Error> {
        let mut awaits_message = false;
        for (topic, waits) in &locked(&self.registry).parked {
            if waits.values().all(|(until, _)| matches!(**until, Until::NewMessage { .. })) {
                awaits_message = true;
            } else {
                due.insert(*topic);
            }
        }
        if awaits_message {
            for row in pool.query(WITH_MESSAGES, &[]).await? {
                due.insert(TopicHash::inbox(&RunId(text(&row, 0)?)));
            }
        }
        Ok(())
    }
}

struct ObservedRun {
    pruned: bool,
    head: u64,
    driven: bool,
    last_message: u64,
}

/// The parts of the store's state that a set of waits depends on.
#[derive(Default)]
struct ObservedState {
    runs: HashMap<String, ObservedRun>,
    cells: HashMap<String, u64>,
    undriven: HashSet<RunId>,
}

impl ObservedState {
    async fn read(pool: &ConnectionPool, waits: Vec<&Until>) -> Result<Self, Error> {
        let (mut runs, mut keys, mut undriven) = (Vec::new(), Vec::new(), 0);
        for until in waits {
            match until {
                Until::RunMoves { run, .. } | Until::NewMessage { run, .. } => runs.push(run.0.as_bytes()),
                Until::CellChanges { key, .. } => keys.push(key.as_bytes()),
                Until::Undriven { except } => undriven = undriven.max(except.len() as u64 + 1),
            }
        }
        let mut observed = Self::default();
        if !runs.is_empty() {
            for row in &pool.query(RUNS, &[&runs]).await? {
                let (pruned, head, driven) = (column(row, 1)?, count(row, 2)?, column(row, 3)?);
                let run = ObservedRun { pruned, head, driven, last_message: count(row, 4)? };
                observed.runs.insert(text(row, 0)?, run);
            }
        }
        if !keys.is_empty() {
            for row in &pool.query(CELLS, &[&keys]).await? {
                observed.cells.insert(text(row, 0)?, count(row, 1)?);
            }
        }
        if undriven > 0 {
            for row in &pool.query(UNDRIVEN, &[&signed(undriven)]).await? {
                observed.undriven.insert(RunId(text(row, 0)?));
            }
        }
        Ok(observed)
    }

    /// Returns the result of a wait, or `None` if its condition does not hold yet.
    fn outcome(&self, until: &Until) -> Option<Result<(), Error>> {
        let of = |run: &RunId| match self.runs.get(&run.0) {
            None => Err(Error::NoRun(run.clone())),
            Some(ObservedRun { pruned: true, .. }) => Err(Error::Pruned(run.clone())),
            Some(observed) => Ok(observed),
        };
        let holds = match until {
            Until::RunMoves { run, head, driven } => {
                of(run).map(|run| run.head > *head || run.driven != *driven)
            }
            Until::NewMessage { run, after } => of(run).map(|run| run.last_message > *after),
            Until::CellChanges { key, version } => Ok(self.cells.get(key).unwrap_or(&0) != version),
            Until::Undriven { except } => Ok(!self.undriven.is_subset(&except.iter().cloned().collect())),
        };
        if holds == Ok(false) { None } else { Some(holds.map(drop)) }
    }
}
