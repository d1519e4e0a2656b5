//! `/metrics`. Gauges of runs and members describe the whole store; all else is what this server has seen.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
};

use chrono::Utc;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use rollbook_engine::{Address, Core, Entry, Intent, Role, Time, Workflow, runtime};
use rollbook_storage::{Query, RunId, RunInfo};
use rollbook_workflows::{
    kinds::{Body, contract::Convergence},
    run::{Event, Run, State},
};

use crate::{
    error::Error,
    operations::{Book, Observer},
};

type Labels = Vec<(&'static str, String)>;

const UNFINISHED: [State; 5] =
    [State::Pending, State::Running, State::Interrupted, State::Waiting, State::Paused];
const ENDED: [State; 4] = [State::Succeeded, State::Failed, State::Cancelled, State::RolledBack];

pub struct Metrics {
    registry: Registry,
    ended: Family<Labels, Counter>,
    step_seconds: Histogram,
    commit_seconds: Histogram,
    driven: Mutex<HashMap<String, Driven>>,
    /// The state in which each `InstanceGroup` was last seen, by name. It outlasts the run.
    instance_groups: Mutex<BTreeMap<String, String>>,
    /// Only a run that has moved since the last scrape is read again. Scrapes take turns.
    censuses: tokio::sync::Mutex<HashMap<RunId, Census>>,
}

/// What is kept of a run while this server drives it.
#[derive(Default)]
struct Driven {
    /// When each step's effect began.
    under_way: HashMap<Address, Time>,
    /// For a sync, its name and when it was last seen in step, or else first seen.
    good_round: Option<(String, Time)>,
    has_ended: bool,
}

/// The counts of one run.
struct Census {
    head: u64,
    members: BTreeMap<String, i64>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn seconds(from: Time, to: Time) -> f64 {
    (to - from).as_seconds_f64().max(0.0)
}

fn state_label(state: State) -> Labels {
    vec![("state", state.to_string())]
}

impl Default for Metrics {
    fn default() -> Self {
        let (mut registry, ended) = (Registry::with_prefix("rollbook"), Family::<Labels, Counter>::default());
        // A series that only appears with its first event would hide that event from `increase`.
        ENDED.into_iter().for_each(|state| drop(ended.get_or_create(&state_label(state))));
        let step_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 12));
        let commit_seconds = Histogram::new(exponential_buckets(0.000_25, 2.0, 15));
        registry.register("runs_ended", "Runs that have ended on this server", ended.clone());
        registry.register("step_seconds", "From a step's intent to its outcome", step_seconds.clone());
        registry.register("commit_seconds", "From a decision to its being on disk", commit_seconds.clone());
        Self {
            registry,
            ended,
            step_seconds,
            commit_seconds,
            driven: Mutex::default(),
            instance_groups: Mutex::default(),
            censuses: Default::default(),
        }
    }
}

impl Metrics {
    /// All of them, in the OpenMetrics text format.
    pub async fn scrape(&self, book: &Book) -> Result<String, Error> {
        let mut present = Registry::with_prefix("rollbook");
        self.count_runs(book, &mut present).await?;

        let (syncs, now) = (Family::<Labels, Gauge<f64, AtomicU64>>::default(), Utc::now());
        for (name, time) in lock(&self.driven).values().filter_map(|run| run.good_round.as_ref()) {
            syncs.get_or_create(&vec![("name", name.clone())]).set(seconds(*time, now));
        }
        present.register("sync_good_round_age_seconds", "Since a sync last found its target in step", syncs);
        let groups = Family::<Labels, Gauge>::default();
        for (name, state) in lock(&self.instance_groups).clone() {
            groups.get_or_create(&vec![("name", name), ("state", state)]).set(1);
        }
        present.register("instance_group_state", "1 for the state that an InstanceGroup is in", groups);
        let throttled = Family::<Labels, Counter>::default();
        for (service, count) in rollbook_providers::throttled_calls() {
            throttled.get_or_create(&vec![("service", service.to_owned())]).inc_by(count);
        }
        present.register("aws_throttled_calls", "Requests that AWS has throttled", throttled);

        let mut text = String::new();
        encode_registry(&mut text, &present)
            .and_then(|()| encode(&mut text, &self.registry))
            .map_err(std::io::Error::other)?;
        Ok(text)
    }

    async fn count_runs(&self, book: &Book, present: &mut Registry) -> Result<(), Error> {
        let [runs, members] = std::array::from_fn(|_| Family::<Labels, Gauge>::default());
        let unreadable = Gauge::<i64>::default();
        UNFINISHED.into_iter().for_each(|state| drop(runs.get_or_create(&state_label(state))));
        let mut censuses = self.censuses.lock().await;
        let infos = book.store().list(Query { unfinished: true, ..Query::default() }).await?;
        let mut earlier = std::mem::take(&mut *censuses);
        for info in infos {
            let census = match earlier.remove(&info.id).filter(|census| census.head == info.head) {
                Some(census) => Some(census),
                None => Census::take(book, &info).await,
            };
            let Some((census, summary)) = census.zip(runtime::summary::<Run>(&info).ok()) else {
                unreadable.inc();
                continue;
            };
            if !summary.state.is_final() {
                runs.get_or_create(&state_label(summary.state.given(info.driver.is_some()))).inc();
                let named = |state: &String| vec![("name", info.name.clone()), ("state", state.clone())];
                for (state, count) in &census.members {
                    members.get_or_create(&named(state)).inc_by(*count);
                }
            }
            censuses.insert(info.id, census);
        }
        present.register("runs", "Runs in the store that have not ended", runs);
        present.register("runs_unreadable", "Unfinished runs that could not be read", unreadable);
        present.register("members", "The members of the runs that have not ended", members);
        Ok(())
    }
}

impl Census {
    async fn take(book: &Book, info: &RunInfo) -> Option<Self> {
        let reader = book.read(&info.id).await.ok()?;
        let status = Run::status(reader.core(), None, true, Utc::now());
        let mut members = BTreeMap::new();
        for member in &status.members {
            *members.entry(member.state.to_string()).or_default() += 1;
        }
        Some(Self { head: status.seq, members })
    }
}

impl Observer for Metrics {
    fn committed(&self, core: &Core<Run>, entries: &[Entry<Event>]) {
        let (state, now) = (core.state(), Utc::now());
        let submission = state.submission();
        if let Some(last) = entries.last() {
            self.commit_seconds.observe(seconds(last.time, now));
        }
        let ends_here = |entry: &Entry<Event>| {
            entry.at.0.is_empty() && matches!(entry.event, Event::Run(_)) && entry.role.is_none()
        };
        let mut all = lock(&self.driven);
        let run = all.entry(submission.id.clone()).or_default();
        for entry in entries {
            match (&entry.role, &entry.event) {
                (Some(Role::Opens(Intent::Effect, _)), Event::Step(_)) => {
                    run.under_way.insert(entry.at.clone(), entry.time);
                }
                (Some(Role::Closes), _) => {
                    if let Some(began) = run.under_way.remove(&entry.at) {
                        self.step_seconds.observe(seconds(began, entry.time));
                    }
                }
                _ => {}
            }
        }
        if run.under_way.is_empty() {
            run.under_way = HashMap::new();
        }
        if entries.iter().any(ends_here) {
            let ended = Some(state.summary(core.activity()).state).filter(|state| state.is_final());
            if let Some(ended) = ended.filter(|_| !run.has_ended) {
                self.ended.get_or_create(&state_label(ended)).inc();
            }
            run.has_ended = ended.is_some();
        }
        if let Body::Provisioning(_) = &submission.definition.body
            && let Some(reached) = state.summary(core.activity()).provisioning
        {
            lock(&self.instance_groups).insert(submission.definition.name.clone(), reached.to_string());
        }
        if let Body::Sync(sync) = &submission.definition.body {
            // A look with no news commits nothing.
            let has_looked =
                entries.is_empty() || entries.iter().any(|entry| matches!(entry.event, Event::Sync(_)));
            let (_, time) = run.good_round.get_or_insert_with(|| (sync.name.clone(), now));
            if has_looked && state.convergence() == Convergence::Converged {
                *time = now;
            }
        }
    }

    fn left(&self, run: &RunId) {
        lock(&self.driven).remove(&run.0);
    }
}
