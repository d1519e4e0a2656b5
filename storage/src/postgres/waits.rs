//! The `wait` calls of one process. A single task checks all of them, with a fixed number of queries.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

use super::limits::{CHECK_PAUSE, POLL};
use super::link::{Link, column, count, signed, text};

use super::news::Topic;
use crate::{Error, RunId, Until, locked};

const RUNS: &str = "
    SELECT id, pruned, head, driver IS NOT NULL,
        coalesce((SELECT max(m.id) FROM rollbook.messages m WHERE m.run = number), 0)
    FROM rollbook.catalogue WHERE id = ANY ($1)";
const CELLS: &str =
    "SELECT key, version FROM rollbook.cells WHERE hash = ANY (ARRAY(SELECT sha256(unnest($1::bytea[]))))";
const UNDRIVEN: &str = "SELECT id FROM rollbook.catalogue WHERE NOT finished AND driver IS NULL LIMIT $1";
const WITH_MAIL: &str =
    "SELECT id FROM rollbook.runs WHERE number = ANY (ARRAY(SELECT DISTINCT run FROM rollbook.messages))";

type Caller = oneshot::Sender<Result<(), Error>>;

#[derive(Default)]
pub struct Waits {
    book: Mutex<Book>,
    stirred: Notify,
}

#[derive(Default)]
struct Book {
    last: u64,
    parked: HashMap<Topic, HashMap<u64, (Arc<Until>, Caller)>>,
    /// The topics to check next.
    due: HashSet<Topic>,
    /// Once the store is closed, the error with which every new wait fails.
    closed: Option<Error>,
}

impl Book {
    fn pick(&self, due: &HashSet<Topic>) -> Vec<(Topic, u64, Arc<Until>)> {
        let mut picked = Vec::new();
        for (topic, waits) in due.iter().filter_map(|topic| self.parked.get_key_value(topic)) {
            picked.extend(waits.iter().map(|(number, (until, _))| (*topic, *number, until.clone())));
        }
        picked
    }

    fn remove(&mut self, topic: Topic, number: u64) -> Option<Caller> {
        let waits = self.parked.get_mut(&topic)?;
        let (_, caller) = waits.remove(&number)?;
        if waits.is_empty() {
            self.parked.remove(&topic);
        }
        Some(caller)
    }
}

/// Removes a wait from the registry when its caller is dropped.
struct Parked<'a>(&'a Waits, Topic, u64);

impl Drop for Parked<'_> {
    fn drop(&mut self) {
        locked(&self.0.book).remove(self.1, self.2);
    }
}

impl Waits {
    /// Waits until the condition holds, even across outages of the database.
    pub async fn wait(&self, until: Until) -> Result<(), Error> {
        let (topic, (caller, ended)) = (Topic::of(&until), oneshot::channel());
        let _parked = {
            let mut book = locked(&self.book);
            if let Some(error) = &book.closed {
                return Err(error.clone());
            }
            book.last += 1;
            let number = book.last;
            book.parked.entry(topic).or_default().insert(number, (until.into(), caller));
            Parked(self, topic, number)
        };
        self.stir([topic]);
        ended.await.unwrap_or_else(|_| Err(Error::Unusable("the store has been closed".into())))
    }

    /// Schedules a check of the waits on these topics.
    pub fn stir(&self, topics: impl IntoIterator<Item = Topic>) {
        let Book { parked, due, .. } = &mut *locked(&self.book);
        due.extend(
            topics.into_iter().filter(|topic| *topic == Topic::ANYTHING || parked.contains_key(topic)),
        );
        if !due.is_empty() {
            self.stirred.notify_one();
        }
    }

    pub fn close(&self, cause: Error) {
        locked(&self.book).closed = Some(cause.clone());
        self.fail(&cause);
    }

    fn fail(&self, cause: &Error) {
        for (_, caller) in locked(&self.book).parked.drain().flat_map(|(_, waits)| waits.into_values()) {
            let _ = caller.send(Err(cause.clone()));
        }
    }

    /// Checks the waits for ever. `pool` has the connection that listens for notifications, so each check
    /// also detects whether that connection was lost.
    pub async fn tend(self: Arc<Self>, link: Link) {
        let mut next_poll = Instant::now() + POLL;
        loop {
            let _ = timeout_at(next_poll, self.stirred.notified()).await;
            let mut due = std::mem::take(&mut locked(&self.book).due);
            if Instant::now() >= next_poll {
                due.insert(Topic::ANYTHING);
                next_poll = Instant::now() + POLL;
            }
            match self.check(&link, &mut due).await {
                Ok(()) => {}
                Err(Error::Unreachable(_)) => self.stir(due),
                Err(error) => self.fail(&error),
            }
            sleep(CHECK_PAUSE).await;
        }
    }

    async fn check(&self, link: &Link, due: &mut HashSet<Topic>) -> Result<(), Error> {
        if due.contains(&Topic::ANYTHING) {
            self.add_possible(link, due).await?;
        }
        // The waits are picked before the query, because a later wait must not be judged by older data.
        let asked = locked(&self.book).pick(due);
        let facts = Facts::read(link, asked.iter().map(|(.., until)| &**until).collect()).await?;
        let mut book = locked(&self.book);
        for (topic, number, until) in asked {
            if let Some(end) = facts.judge(&until)
                && let Some(caller) = book.remove(topic, number)
            {
                let _ = caller.send(end);
            }
        }
        Ok(())
    }

    /// Adds every topic that may have changed. Every driven run waits for messages but few have any, so one
    /// query lists the runs that have messages instead of checking each wait.
    async fn add_possible(&self, link: &Link, due: &mut HashSet<Topic>) -> Result<(), Error> {
        let mut awaits_mail = false;
        for (topic, waits) in &locked(&self.book).parked {
            if waits.values().all(|(until, _)| matches!(**until, Until::Mail { .. })) {
                awaits_mail = true;
            } else {
                due.insert(*topic);
            }
        }
        if awaits_mail {
            for row in link.query(WITH_MAIL, &[]).await? {
                due.insert(Topic::mail(&RunId(text(&row, 0)?)));
            }
        }
        Ok(())
    }
}

struct RunFacts {
    pruned: bool,
    head: u64,
    driven: bool,
    last_mail: u64,
}

/// The parts of the store's state that a set of waits depends on.
#[derive(Default)]
struct Facts {
    runs: HashMap<String, RunFacts>,
    cells: HashMap<String, u64>,
    undriven: HashSet<RunId>,
}

impl Facts {
    async fn read(link: &Link, waits: Vec<&Until>) -> Result<Facts, Error> {
        let (mut runs, mut keys, mut undriven) = (Vec::new(), Vec::new(), 0);
        for until in waits {
            match until {
                Until::RunMoves { run, .. } | Until::Mail { run, .. } => runs.push(run.0.as_bytes()),
                Until::CellChanges { key, .. } => keys.push(key.as_bytes()),
                Until::Undriven { except } => undriven = undriven.max(except.len() as u64 + 1),
            }
        }
        let mut facts = Facts::default();
        if !runs.is_empty() {
            for row in &link.query(RUNS, &[&runs]).await? {
                let (pruned, head, driven) = (column(row, 1)?, count(row, 2)?, column(row, 3)?);
                let run = RunFacts { pruned, head, driven, last_mail: count(row, 4)? };
                facts.runs.insert(text(row, 0)?, run);
            }
        }
        if !keys.is_empty() {
            for row in &link.query(CELLS, &[&keys]).await? {
                facts.cells.insert(text(row, 0)?, count(row, 1)?);
            }
        }
        if undriven > 0 {
            for row in &link.query(UNDRIVEN, &[&signed(undriven)]).await? {
                facts.undriven.insert(RunId(text(row, 0)?));
            }
        }
        Ok(facts)
    }

    /// Returns the result of a wait, or `None` if its condition does not hold yet.
    fn judge(&self, until: &Until) -> Option<Result<(), Error>> {
        let of = |run: &RunId| match self.runs.get(&run.0) {
            None => Err(Error::NoRun(run.clone())),
            Some(RunFacts { pruned: true, .. }) => Err(Error::Pruned(run.clone())),
            Some(facts) => Ok(facts),
        };
        let holds = match until {
            Until::RunMoves { run, head, driven } => {
                of(run).map(|run| run.head > *head || run.driven != *driven)
            }
            Until::Mail { run, after } => of(run).map(|run| run.last_mail > *after),
            Until::CellChanges { key, version } => Ok(self.cells.get(key).unwrap_or(&0) != version),
            Until::Undriven { except } => Ok(!self.undriven.is_subset(&except.iter().cloned().collect())),
        };
        if holds == Ok(false) { None } else { Some(holds.map(drop)) }
    }
}
