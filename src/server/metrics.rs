//! `/metrics`. Gauges of runs and members describe the whole store; all else is what this server has seen.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Mutex, atomic::AtomicU64},
};

use chrono::Utc;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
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

use super::lock;
use crate::{
    error::Error,
    operations::{Observer, Service},
};

type Labels = Vec<(&'static str, String)>;

const UNFINISHED: [State; 6] =
    [State::Pending, State::Running, State::Interrupted, State::Waiting, State::Paused, State::InForce];
const ENDED: [State; 4] = [State::Succeeded, State::Failed, State::Cancelled, State::RolledBack];

pub struct Metrics {
    registry: Registry,
    ended: Family<Labels, Counter>,
    step_seconds: Histogram,
    commit_seconds: Histogram,
    driven: Mutex<HashMap<String, Driven>>,
    /// The last known state of each `InstanceGroup`, by name. It is kept after the run has ended.
    instance_groups: Mutex<BTreeMap<String, String>>,
    /// Cached, so that a scrape reads only the runs that have changed. The lock also serializes scrapes.
    member_counts: tokio::sync::Mutex<HashMap<RunId, MemberCounts>>,
}

/// What is kept of a run while this server drives it.
#[derive(Default)]
struct Driven {
    /// When each step's effect began.
    started_at: HashMap<Address, Time>,
    /// For a sync, its name and when its target last matched its source. Until then, when the sync was first
    /// seen.
    good_round: Option<(String, Time)>,
    has_ended: bool,
}

/// The number of a run's members in each state, as of the event `head`.
struct MemberCounts {
    head: u64,
    members: BTreeMap<String, i64>,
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
        let (driven, instance_groups, member_counts) = Default::default();
        Self { registry, ended, step_seconds, commit_seconds, driven, instance_groups, member_counts }
    }
}

impl Metrics {
    /// Returns all metrics in the OpenMetrics text format.
    pub async fn scrape(&self, service: &Service) -> Result<String, Error> {
        let mut present = Registry::with_prefix("rollbook");
        self.count_runs(service, &mut present).await?;
        count_permits(service, &mut present).await?;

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

    async fn count_runs(&self, service: &Service, present: &mut Registry) -> Result<(), Error> {
        let [runs, members] = std::array::from_fn(|_| Family::<Labels, Gauge>::default());
        let unreadable = Gauge::<i64>::default();
        UNFINISHED.into_iter().for_each(|state| drop(runs.get_or_create(&state_label(state))));
        let mut member_counts = self.member_counts.lock().await;
        let infos = service.store().list(Query { unfinished: true, ..Query::default() }).await?;
        let mut earlier = std::mem::take(&mut *member_counts);
        for info in infos {
            let counts = match earlier.remove(&info.id).filter(|counts| counts.head == info.head) {
                Some(counts) => Some(counts),
                None => MemberCounts::take(service, &info).await,
            };
            let Some((counts, summary)) = counts.zip(runtime::summary::<Run>(&info).ok()) else {
                unreadable.inc();
                continue;
            };
            if !summary.state.is_final() {
                runs.get_or_create(&state_label(summary.state.given(info.driver.is_some()))).inc();
                let named = |state: &String| vec![("name", info.name.clone()), ("state", state.clone())];
                for (state, count) in &counts.members {
                    members.get_or_create(&named(state)).inc_by(*count);
                }
            }
            member_counts.insert(info.id, counts);
        }
        present.register("runs", "Runs in the store that have not ended", runs);
        present.register("runs_unreadable", "Unfinished runs that could not be read", unreadable);
        present.register("members", "The members of the runs that have not ended", members);
        Ok(())
    }
}

async fn count_permits(service: &Service, present: &mut Registry) -> Result<(), Error> {
    let (ledger, now) = (service.ledger().await?, Utc::now());
    let out = BTreeSet::from_iter(ledger.permits().map(|held| (&held.holder.scope, &held.permit.id)));
    let oldest = ledger.permits().map(|held| seconds(held.permit.since, now)).fold(0.0, f64::max);
    let [in_budgets, sizes, frozen] = std::array::from_fn(|_| Family::<Labels, Gauge>::default());
    for budget in service.budgets().await? {
        in_budgets.get_or_create(&vec![("name", budget.name.clone())]).set(budget.out.len() as i64);
        sizes.get_or_create(&vec![("name", budget.name)]).set(budget.max_unavailable as i64);
    }
    frozen.get_or_create(&vec![("fleet", String::new())]).set(0);
    for freeze in ledger.freezes.iter().filter(|freeze| freeze.until.is_none_or(|until| until > now)) {
        frozen.get_or_create(&vec![("fleet", freeze.fleet.clone().unwrap_or_default())]).set(1);
    }
    present.register("members_out", "Members that are out under a permit", ConstGauge::new(out.len() as i64));
    present.register(
        "permit_oldest_age_seconds",
        "Since the oldest permit was taken",
        ConstGauge::new(oldest),
    );
    present.register(
        "permit_waiters",
        "Runs and people that wait for a permit",
        ConstGauge::new(ledger.waiting() as i64),
    );
    present.register("budget_max_unavailable", "Members that a standing budget lets be out or down", sizes);
    present.register(
        "budget_members_out",
        "A standing budget's members that are out under a permit",
        in_budgets,
    );
    present.register("frozen", "1 for a fleet that is frozen; the empty name is the whole store", frozen);
    Ok(())
}

impl MemberCounts {
    async fn take(service: &Service, info: &RunInfo) -> Option<Self> {
        let reader = service.read(&info.id).await.ok()?;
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
                    run.started_at.insert(entry.at.clone(), entry.time);
                }
                (Some(Role::Closes), _) => {
                    if let Some(began) = run.started_at.remove(&entry.at) {
                        self.step_seconds.observe(seconds(began, entry.time));
                    }
                }
                _ => {}
            }
        }
        if run.started_at.is_empty() {
            run.started_at = HashMap::new();
        }
        if entries.iter().any(ends_here) {
            let reached = state.summary(core.activity()).state;
            if reached.is_final() && !run.has_ended {
                self.ended.get_or_create(&state_label(reached)).inc();
            }
            run.has_ended = reached.is_final();
        }
        if let Body::Provisioning(_) = &submission.definition.body
            && let Some(reached) = state.summary(core.activity()).provisioning
        {
            lock(&self.instance_groups).insert(submission.definition.name.clone(), reached.to_string());
        }
        if let Body::Sync(sync) = &submission.definition.body {
            // An empty commit is an observation too: a sync that finds no change writes no event.
            let has_observed =
                entries.is_empty() || entries.iter().any(|entry| matches!(entry.event, Event::Sync(_)));
            let (_, time) = run.good_round.get_or_insert_with(|| (sync.name.clone(), now));
            if has_observed && state.convergence() == Convergence::Converged {
                *time = now;
            }
        }
    }

    fn left(&self, run: &RunId) {
        lock(&self.driven).remove(&run.0);
    }
}
