//! The `wait` calls whose conditions do not hold yet.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::call::Job;
use super::entry::HandleId;
use super::fault::Fault;
use super::presence;
use super::rules::Rules;
use super::state::Topic;
use crate::{Query, Until};

/// What could make a condition hold: a commit on a topic, or the death of a driver, which nothing announces.
pub struct Trigger {
    topic: Topic,
    drivers: Vec<HandleId>,
}

/// `None` if the condition holds already.
pub fn trigger(rules: &Rules<'_>, until: &Until) -> Result<Option<Trigger>, Fault> {
    let (holds, topic, drivers) = match until {
        Until::RunMoves { run, head: seen, driven } => {
            let head = rules.head(run)?;
            let driver = rules.driver(&head)?.map(|owner| owner.handle);
            (
                head.seq > *seen || driver.is_some() != *driven,
                Topic::Run(run.0.clone()),
                Vec::from_iter(driver),
            )
        }
        Until::Mail { run, after } => {
            let mail = rules.tables.messages(&rules.head(run)?, *after, 1)?;
            (!mail.is_empty(), Topic::Inbox(run.0.clone()), Vec::new())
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
    Ok((!holds).then_some(Trigger { topic, drivers }))
}

#[derive(Default)]
pub struct Waits(HashMap<Topic, Vec<(Vec<HandleId>, Job)>>);

impl Waits {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn park(&mut self, trigger: Trigger, job: Job) {
        self.0.entry(trigger.topic).or_default().push((trigger.drivers, job));
    }

    /// Takes out the waits on these topics, to be checked again.
    pub fn wake(&mut self, topics: Vec<Topic>) -> Vec<Job> {
        topics.iter().filter_map(|topic| self.0.remove(topic)).flatten().map(|(_, job)| job).collect()
    }

    /// Forgets the waits that were dropped, and takes out those whose driver may have died.
    pub fn sweep(&mut self, dir: &Path) -> Vec<Job> {
        let mut alive = HashMap::new();
        let mut is_alive =
            |handle| *alive.entry(handle).or_insert_with(|| presence::is_alive(dir, handle) == Ok(true));
        let mut woken = Vec::new();
        self.0.retain(|_, waits| {
            waits.retain(|(_, job)| !job.caller.is_closed());
            let orphans = waits.extract_if(.., |(drivers, _)| !drivers.iter().copied().all(&mut is_alive));
            woken.extend(orphans.map(|(_, job)| job));
            !waits.is_empty()
        });
        woken
    }
}
