//! What can happen to a guard. These types are part of the stored format.

use crate::prelude::*;

/// What one poll says.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GuardVerdict {
    /// The service is well.
    Good,
    /// It is not.
    Bad,
    /// The poll could not tell, which passes nothing.
    NoData,
}

impl std::fmt::Display for GuardVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Good => "good",
            Self::Bad => "bad",
            Self::NoData => "no data",
        })
    }
}

/// What a poll found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub guard: String,
    /// In words, with the values.
    pub cause: String,
    /// The worst value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// The worst value of the members that are not yet updated. It has no part in the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<f64>,
    /// The worst of the values that are bad, by member or by series.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, f64>,
    /// True if the poll is one of the `failures` that trip the guard.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: bool,
}

/// What can happen to one guard. `machine.rs` has the transitions.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GuardEvent {
    /// Polls go on until one has news. With `at_once` there is one poll, without a pause, and it is always recorded.
    Polling {
        at_once: bool,
        /// If not 0, the poll is the comparison for this third of the bake.
        #[serde(default, skip_serializing_if = "is_default")]
        third: u32,
    },
    Good(Finding),
    Bad(Finding),
    NoData(Finding),
    /// The guard has had no data for its `no_data_timeout`, and a person is asked.
    Overdue {
        guard: String,
    },
    Tripped {
        guard: String,
        cause: String,
    },
    /// A person lets the run go on despite this verdict, until the guard is next good.
    Waived {
        guard: String,
        wait: String,
        verdict: GuardVerdict,
    },
    Rejected {
        guard: String,
        wait: String,
        cause: String,
    },
    /// A person has the guard start afresh.
    Retried {
        guard: String,
    },
    /// The polls under way are dropped, for others to begin.
    Dropped {},
    /// The guard no longer watches.
    Stopped {},
}

impl Describe for GuardEvent {
    fn weight(&self, _: &Address) -> Weight {
        match self {
            Self::Good(_) => Weight::Step,
            Self::Bad(_) | Self::Tripped { .. } => Weight::Trouble,
            _ => Weight::News,
        }
    }

    fn describe(&self) -> Description {
        news(match self {
            Self::Polling { .. } => return Description::Routine("polling a guard"),
            Self::Dropped {} => return Description::Routine("a guard's poll is dropped"),
            Self::Stopped {} => return Description::Routine("a guard no longer watches"),
            Self::Good(Finding { guard, cause, .. }) => format!("guard {guard} is good: {cause}"),
            Self::Bad(Finding { guard, cause, .. }) => format!("guard {guard} is bad: {cause}"),
            Self::NoData(Finding { guard, cause, .. }) => format!("guard {guard} has no data: {cause}"),
            Self::Overdue { guard } => format!("guard {guard} still has no data; waiting for a person"),
            Self::Tripped { guard, .. } => format!("guard {guard} has tripped"),
            Self::Waived { guard, .. } => format!("guard {guard} is waived until it is next good"),
            Self::Rejected { guard, .. } => format!("guard {guard} is not waived"),
            Self::Retried { guard } => format!("guard {guard} is retried"),
        })
    }
}
