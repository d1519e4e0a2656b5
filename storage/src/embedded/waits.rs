//! The `wait` calls whose conditions do not hold yet.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::call::Job;
use super::entry::HandleId;
use super::limits::WAITS_BETWEEN_PURGES;
use super::liveness;
use super::rules::Rules;
use super::state::Topic;
use super::state_error::StateError;
use crate::{Query, Until};

/// What could make a condition hold: a commit on a topic, or the death of a driver, which nothing announces.
pub struct Trigger {
    topic: Topic,
    drivers: Vec<HandleId>,
}

/// Returns what could end a wait, or `None` if its condition holds already.
pub fn trigger(rules: &Rules<'_>, until: &Until) -> Result<Option<Trigger>, StateError> {
    let (holds, topic, mut drivers) = match until {
        Until::RunMoves { run, head: seen, driven } => {
            let head = rules.head(run)?;
            let driver = rules.driver(&head)?.map(|owner| owner.handle);
            let has_moved = head.seq > *seen || driver.is_some() != *driven;
            (has_moved, Topic::Run(run.0.clone()), Vec::from_iter(driver))
        }
        Until::NewMessage { run, after } => {
            let messages = rules.tables.messages(&rules.head(run)?, *after, 1)?;
            (!messages.is_empty(), Topic::Inbox(run.0.clone()), Vec::new())
        }
        Until::CellChanges { key, version } => {
            (rules.tables.cell_version(key)? != *version, Topic::Cell(key.clone()), Vec::new())
        }
        Until::Undriven { except } => {
            let (runs, drivers) =
                rules.undriven(&Query { limit: Some(except.len() + 1), ..Query::default() })?;
            let except: HashSet<&String> = except.iter().map(|run| &run.0).collect();
            (runs.iter().any(|run| !except.contains(run)), Topic::Owners, drivers)
        }
    };
    // This writer's own handle need not be watched, because every wait moves to the next writer when it
    // exits.
    drivers.retain(|driver| *driver != rules.own_handle);
    Ok(if holds { None } else { Some(Trigger { topic, drivers }) })
}

#[derive(Default)]
pub struct Waits {
    /// The waits that the death of a driver could end.
    watched: HashMap<Topic, Vec<(Vec<HandleId>, Job)>>,
    /// All other waits. A server has one for each of its runs, so this map is rarely scanned.
    unwatched: HashMap<Topic, Vec<Job>>,
    /// How many more waits are added to `unwatched` before the next purge.
    until_purge: usize,
}

impl Waits {
    pub fn needs_sweeps(&self) -> bool {
        !self.watched.is_empty()
    }

    pub fn park(&mut self, Trigger { topic, drivers }: Trigger, job: Job) {
        if drivers.is_empty() {
            self.unwatched.entry(topic).or_insert_with(|| Vec::with_capacity(1)).push(job);
            self.purge();
        } else {
            self.watched.entry(topic).or_default().push((drivers, job));
        }
    }

    /// Removes the waits whose callers have gone. The interval grows with the number of waits, so the cost
    /// per wait is constant.
    fn purge(&mut self) {
        self.until_purge = self.until_purge.checked_sub(1).unwrap_or_else(|| {
            self.unwatched.retain(|_, jobs| {
                jobs.retain(|job| !job.caller.is_closed());
                !jobs.is_empty()
            });
            self.unwatched.len().max(WAITS_BETWEEN_PURGES)
        });
    }

    /// Takes out the waits on these topics, to be checked again.
    pub fn wake(&mut self, topics: Vec<Topic>) -> Vec<Job> {
        let watched = topics.iter().filter_map(|topic| self.watched.remove(topic)).flatten();
        let unwatched = topics.iter().filter_map(|topic| self.unwatched.remove(topic)).flatten();
        watched.map(|(_, job)| job).chain(unwatched).collect()
    }

    /// Forgets the waits that were dropped, and takes out those whose driver may have died.
    pub fn sweep(&mut self, dir: &Path) -> Vec<Job> {
        let mut alive = HashMap::new();
        let mut is_alive =
            |handle| *alive.entry(handle).or_insert_with(|| liveness::is_alive(dir, handle) == Ok(true));
        let mut woken = Vec::new();
        self.watched.retain(|_, waits| {
            waits.retain(|(_, job)| !job.caller.is_closed());
            let orphans = waits.extract_if(.., |(drivers, _)| !drivers.iter().copied().all(&mut is_alive));
            woken.extend(orphans.map(|(_, job)| job));
            !waits.is_empty()
        });
        woken
    }
}
