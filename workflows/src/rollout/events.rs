//! What can happen to a rollout and its members. These types are part of the stored format.

use crate::{prelude::*, run::moment};

/// A health check of the members that are not under way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthCheckEvent {
    /// With `is_sample`, only a few members of a large fleet are polled.
    Started {
        #[serde(default, skip_serializing_if = "is_default")]
        is_sample: bool,
    },
    /// Members that are down use up the budget. They are watched until one recovers.
    Blocked {
        is_watching: bool,
    },
    /// The members whose health differs from the last check.
    Read {
        down: BTreeMap<String, String>,
        up: Vec<String>,
        /// The members that `--exclude` names and that were down from the start. They leave the budget's count.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        excluded: Vec<String>,
    },
    /// A person lets these members be taken, or go on, although too many are down.
    Approved {
        wait: String,
        members: Vec<String>,
    },
    Dropped {},
}

/// The windows of a rollout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowEvent {
    Opened {
        until: Time,
    },
    Closed {
        until: Time,
    },
    /// The time in `until` has come, or no longer matters.
    Passed {},
}

/// The approval after the canary.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CanaryEvent {
    Waiting { remaining: usize },
    Approved { wait: String, question: String },
    Rejected { wait: String, question: String },
}

/// What can happen to a wave once its members have had their turns. `waves.rs` has the transitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaveEvent {
    Warming {
        wave: usize,
        of: usize,
        until: Time,
    },
    Baking {
        wave: usize,
        of: usize,
        bake: Period,
    },
    /// The bake's clock runs.
    Counting {
        until: Time,
    },
    /// The timer has ended, and the bake has counted this much in all.
    Counted {
        total: Period,
    },
    Passed {
        wave: usize,
        of: usize,
        /// True if it has a guard that compares, and too few members were left to compare it with.
        #[serde(default, skip_serializing_if = "is_default")]
        is_uncompared: bool,
    },
    /// A person is asked whether this wave may start.
    Waiting {
        wave: usize,
        of: usize,
    },
    Approved {
        wait: String,
        question: String,
    },
    Rejected {
        wait: String,
        question: String,
    },
}

/// A change to a rollout as a whole.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutEvent {
    /// These members are rolled back, in this order.
    Undoing { members: Vec<String> },
}

/// What a rollout does with a member.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// Changes it in place.
    #[default]
    Update,
    /// Nothing. It only counts towards the budget.
    Keep,
    /// Creates it.
    Add,
    /// Drains and destroys it.
    Remove,
    /// Replaces it, by `Surge` or by `Swap` as the budget allows.
    Replace,
    /// Creates its successor first.
    Surge,
    /// Destroys it first.
    Swap,
    /// Only drains it, because this rollbook process runs on it.
    Spare,
    /// Adopts it, by tagging it with the hash of the current spec.
    Label,
    /// Runs steps that disrupt nothing, ahead of its update.
    Prepare,
}

impl Strategy {
    /// False if every member stays in service.
    pub fn takes_member_down(self) -> bool {
        !matches!(self, Self::Add | Self::Label | Self::Prepare)
    }
    pub(crate) fn is_update(&self) -> bool {
        *self == Self::Update
    }
}

/// What can happen to one member. `member.rs` has the transitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberEvent {
    Started {
        #[serde(rename = "route", default, skip_serializing_if = "Strategy::is_update")]
        strategy: Strategy,
    },
    /// Nothing had been done to the member yet, so it is queued again.
    Returned {},
    Succeeded {},
    /// The member needed nothing, and no step has changed it.
    Unchanged {},
    RolledBack {},
    Failed {
        error: String,
        tolerated: bool,
    },
    /// The member goes on, because its failure was answered.
    Resumed {},
    /// The budget still has room for the member, after a wait for a person.
    Rechecked {},
    /// The member has passed, and the holds that an earlier run left on it are being released.
    HandingBack {
        run: String,
    },
    HandedBack {
        error: Option<String>,
    },
    /// The member is given up, and no longer counts against the budget.
    Skipped {
        cause: String,
    },
    /// No further step of the member starts.
    Halted {},
    /// The member's health is polled, to decide whether its holds may be released.
    Assessing {},
    /// With `fit`, the member's holds are released although it did not finish.
    Assessed {
        fit: bool,
        cause: String,
    },
}

impl Describe for MemberEvent {
    fn describe(&self) -> Description {
        news(match self {
            Self::Started { strategy } => match strategy {
                Strategy::Add => "is being added",
                Strategy::Remove => "is being removed",
                Strategy::Surge => "is being replaced; the new instance is created first",
                Strategy::Swap => "is being replaced",
                Strategy::Spare => "is only drained, because this rollbook process runs on it",
                Strategy::Label => "is being adopted",
                Strategy::Prepare => return Description::Routine("started"),
                Strategy::Update | Strategy::Keep | Strategy::Replace => "started",
            }
            .into(),
            Self::Returned {} => "is untouched, and waits its turn again".into(),
            Self::Succeeded {} => "succeeded".into(),
            Self::Unchanged {} => "needs nothing, and is unchanged".into(),
            Self::RolledBack {} => "rolled back".into(),
            Self::Failed { error, tolerated: true } => format!("failed, within max_failures: {error}"),
            Self::Failed { error, tolerated: false } => format!("failed: {error}"),
            Self::Resumed {} => "continues".into(),
            Self::Rechecked {} => return Description::Routine("the budget still has room for it"),
            Self::HandingBack { run } => format!("releasing the holds that run {run} left"),
            Self::HandedBack { error: None } => "the holds that an earlier run left are released".into(),
            Self::HandedBack { error: Some(error) } => format!("keeps the holds that it inherited: {error}"),
            Self::Skipped { cause } => format!("skipped: {cause}"),
            Self::Halted {} => return Description::Routine("halted"),
            Self::Assessing {} => return Description::Routine("reading its health"),
            Self::Assessed { fit: true, cause } => format!("has its holds released: {cause}"),
            Self::Assessed { fit: false, cause } => format!("keeps its holds: {cause}"),
        })
    }
}

impl Describe for HealthCheckEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Started { .. } => Description::Routine("reading the members' health"),
            Self::Approved { members, .. } => news(format!(
                "approved although more members are down than the budget allows: {}",
                some_of(members.iter())
            )),
            Self::Read { down, excluded, .. } if !excluded.is_empty() => news(format!(
                "seen down: {}; excluded, and so not counted against the budget: {}",
                some_of(down.keys()),
                some_of(excluded.iter())
            )),
            Self::Blocked { is_watching: false } => {
                news("the budget has no room for another member; waiting")
            }
            Self::Blocked { .. } => news("members that are down use up the budget; waiting"),
            Self::Read { down, up, .. } => match (some_of(down.keys()), some_of(up.iter())) {
                _ if down.is_empty() && up.is_empty() => Description::Routine("health read, with no change"),
                (down, _) if up.is_empty() => news(format!("seen down: {down}")),
                (_, up) if down.is_empty() => news(format!("seen up again: {up}")),
                (down, up) => news(format!("seen down: {down}; up again: {up}")),
            },
            Self::Dropped {} => Description::Routine("health no longer watched"),
        }
    }
}

impl Describe for WindowEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Opened { until } => news(format!("a window is open until {}", moment(until))),
            Self::Closed { until } => news(format!("no window is open until {}", moment(until))),
            Self::Passed {} => Description::Routine("window timer ended"),
        }
    }
}

impl Describe for CanaryEvent {
    fn describe(&self) -> Description {
        match self {
            Self::Waiting { remaining } => {
                news(format!("the canary has passed; the other {remaining} wait for approval"))
            }
            Self::Approved { .. } => news("canary approved"),
            Self::Rejected { .. } => news("canary rejected"),
        }
    }
}

impl Describe for WaveEvent {
    fn describe(&self) -> Description {
        news(match self {
            Self::Warming { wave, of, until } => {
                format!("wave {wave} of {of} warms up until {}", moment(until))
            }
            Self::Baking { wave, of, bake } => format!("wave {wave} of {of} bakes for {bake}"),
            Self::Counting { .. } => return Description::Routine("bake timer started"),
            Self::Counted { .. } => return Description::Routine("bake time recorded"),
            Self::Passed { wave, of, is_uncompared: false } => format!("wave {wave} of {of} has passed"),
            Self::Passed { wave, of, .. } => {
                format!("wave {wave} of {of} has passed, with too few members left to compare it with")
            }
            Self::Waiting { wave, of } => format!("wave {wave} of {of} waits for approval"),
            Self::Approved { .. } => "the next wave is approved".into(),
            Self::Rejected { .. } => "the next wave is rejected".into(),
        })
    }
}

impl Describe for RolloutEvent {
    fn begins_rollback(&self) -> bool {
        matches!(self, Self::Undoing { .. })
    }
    fn describe(&self) -> Description {
        match self {
            Self::Undoing { members } => news(format!("members to roll back: {}", members.len())),
        }
    }
}
