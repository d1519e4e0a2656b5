//! What a rehearsal finds. The JSON of these types is part of the interface.

use rollbook_workflows::run::State;
use serde::{Serialize, Serializer};

use crate::prelude::*;

fn seconds<S: Serializer>(period: &(impl Into<Option<Period>> + Copy), to: S) -> Result<S::Ok, S::Error> {
    let period: Option<Period> = (*period).into();
    period.map(|period| period.as_millis().div_ceil(1000)).serialize(to)
}

/// What to expect of a definition.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Rehearsal {
    /// The word after `kind:`.
    pub kind: String,
    /// The definition's name.
    pub name: String,
    /// The seed that reproduces this rehearsal.
    pub seed: u64,
    /// Whether the run without faults came to its end. If not, the order is only its beginning.
    #[serde(rename = "complete")]
    pub is_complete: bool,
    /// The steps, in the order in which they first start.
    pub steps: Vec<StepOutlook>,
    /// The members, in the order in which they first start.
    pub order: Vec<String>,
    /// The most members of any one fleet that are out of service at once.
    pub most_down: usize,
    /// Each fleet.
    pub fleets: Vec<FleetOutlook>,
    /// The time from now until the run ends, if people answer at once.
    #[serde(rename = "duration_seconds", serialize_with = "seconds")]
    pub duration: Period,
    /// How much of the duration is spent waiting for windows.
    #[serde(rename = "window_wait_seconds", serialize_with = "seconds")]
    pub window_wait: Period,
    /// How many earlier runs the times of steps come from.
    pub earlier_runs: usize,
    /// What people are asked when nothing goes wrong.
    pub approvals: Vec<String>,
    /// What goes wrong even though no fault is injected.
    pub problems: Vec<String>,
    /// How far a release gets that passes its health gate and is bad for every guard, if there are waves or guards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bad_release: Option<BadRelease>,
    /// What follows when each step fails.
    pub failures: Vec<FailureOutlook>,
    /// What follows when the power goes during each change.
    pub power_cuts: Vec<PowerCutOutlook>,
    /// Runs under random faults.
    pub storms: ChaosRuns,
    /// What was assumed or made up, in words.
    pub assumptions: Vec<String>,
}

/// How far a bad release gets.
#[derive(Debug, Clone, Serialize)]
pub struct BadRelease {
    /// The members that it is put on.
    pub reached: usize,
    /// The members that a good release is put on.
    pub of: usize,
    /// The guard that stops it.
    pub stopped_by: Option<String>,
}

/// One step of the run without faults.
#[derive(Debug, Clone, Serialize)]
pub struct StepOutlook {
    /// Its name, with `(release)` after it for the release of its hold.
    pub name: String,
    /// Whether its condition was never true.
    #[serde(rename = "skipped")]
    pub is_skipped: bool,
    /// The median of its times in earlier runs.
    #[serde(rename = "measured_seconds", serialize_with = "seconds")]
    pub measured: Option<Period>,
}

/// One fleet in the run without faults.
#[derive(Debug, Clone, Serialize)]
pub struct FleetOutlook {
    /// Its name.
    pub name: String,
    /// The members that are taken out of service, in order.
    pub order: Vec<String>,
    /// The most that are out at once.
    pub most_down: usize,
    /// The most instances that there are beyond a group's size.
    pub most_extra: usize,
}

/// A step, on a member or for the run as a whole.
#[derive(Debug, Clone, Serialize)]
pub struct Place {
    /// The step.
    pub step: String,
    /// The member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
}

/// The world once a step has failed in every attempt, on the first member to reach it.
#[derive(Debug, Clone, Serialize)]
pub struct FailureOutlook {
    /// What failed.
    #[serde(flatten)]
    pub place: Place,
    /// The state of the run afterwards. A run that loops is `running`, and keeps trying.
    pub state: State,
    /// The members that are left out of service.
    pub down: Vec<String>,
    /// The holds that are left in force.
    pub holds: Vec<Place>,
    /// The steps that were done and not undone, for the run as a whole or on that member.
    pub done: Vec<Place>,
    /// How many other members are left changed.
    pub others_changed: usize,
    /// How many instances the groups have beyond their size or, below zero, lack.
    pub extra_instances: isize,
}

/// What becomes of a change during which the power goes.
#[derive(Debug, Clone, Serialize)]
pub struct PowerCutOutlook {
    /// The step.
    pub step: String,
    /// Whether the resumed run has to ask, either if the change was made or if it was not.
    pub needs_person: bool,
    /// The question that the run asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
}

/// Runs under random crashes and failures, in which a person does what `status` says.
#[derive(Debug, Clone, Default, Serialize)]
pub struct ChaosRuns {
    /// How many there were.
    pub runs: usize,
    /// The kills and power cuts in them.
    pub crashes: u64,
    /// The changes that failed in them.
    pub failures: u64,
    /// The guarantees that were broken in them.
    pub violations: Vec<String>,
}
