//! What can happen to a group as a whole. Its members' events are a rollout's.

use super::{Changes, Version};
use crate::{prelude::*, rollout::Strategy};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupEvent {
    /// An observation began. It is repeated until it finds a change.
    Looking {},
    /// An observation without the lock found a change, so the lock is taken and the observation repeated.
    Drifted {},
    Read(Box<GroupObservation>),
    Failed {
        error: String,
    },
    Dropped {},
    /// A round lists the instances again before it takes another down.
    Checking {},
    /// If any instance is `missing`, the round takes no further member, and the next observation decides afresh.
    Checked {
        missing: Vec<String>,
    },
    RoundEnded {},
    /// A person says that these instances, which the listing lacks, are gone.
    Confirmed {
        wait: String,
        gone: Vec<String>,
    },
    /// The goal is now the version from before this run.
    Undoing {},
}

/// What an observation under the lock found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupObservation {
    /// The version that the group had converged to.
    pub recorded: Option<Version>,
    /// The recorded version, if another run has converged to it since this run converged. It becomes this run's goal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Version>,
    pub changes: Changes,
    /// The listed instances that no run has made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccounted: Vec<String>,
    /// The live instances of the record that are gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vanished: Vec<String>,
    /// The instance that is left as it is, because it runs this process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spared: Option<String>,
    /// Whether the run is to destroy the group, which no rollback takes back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    pub next: Next,
}

/// What follows an observation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Another observation, because the health of some instances has not been polled yet.
    #[default]
    Look,
    /// Only time can tell what to do.
    Wait {
        cause: String,
    },
    /// The listing has none of the known instances, so nothing is done on the strength of it. Once that has outlasted
    /// `settle`, a person is asked.
    Unlisted {
        ids: Vec<String>,
        is_settled: bool,
    },
    InStep,
    /// A rollout that takes these members through one strategy.
    Round {
        #[serde(rename = "route")]
        strategy: Strategy,
        members: Vec<Member>,
    },
}

impl Describe for GroupEvent {
    fn begins_rollback(&self) -> bool {
        matches!(self, Self::Undoing {})
    }

    fn describe(&self) -> Description {
        match self {
            Self::Looking {} => Description::Routine("checking the instances"),
            Self::Drifted {} => Description::Routine("something has changed"),
            Self::Dropped {} => Description::Routine("stopped checking"),
            Self::Checking {} => Description::Routine("listing the instances again"),
            Self::Checked { missing } if missing.is_empty() => Description::Routine("no instance is missing"),
            Self::Checked { missing } => {
                news(format!("not listed: {}; checking the group again", some_of(missing.iter())))
            }
            Self::Confirmed { gone, .. } => news(format!("confirmed as gone: {}", some_of(gone.iter()))),
            Self::RoundEnded {} => Description::Routine("round ended"),
            Self::Undoing {} => news("returning to how the group was before"),
            Self::Failed { error } => news(error),
            Self::Read(observed) => observed.describe(),
        }
    }
}

impl GroupObservation {
    fn describe(&self) -> Description {
        let named = |label: &str, ids: &[String]| {
            if ids.is_empty() { None } else { Some(format!("{label}: {}", some_of(ids.iter()))) }
        };
        let next = match &self.next {
            Next::Look => None,
            Next::Wait { cause } => Some(format!("waiting; {cause}")),
            Next::Unlisted { ids, .. } => named("none of the known instances is listed", ids),
            Next::InStep => Some("in step".into()),
            Next::Round { strategy, members } => {
                let ids: Vec<String> = members.iter().map(|member| member.id.clone()).collect();
                named(&format!("to {}", json!(strategy).as_str().unwrap_or_default()), &ids)
            }
        };
        let mut parts: Vec<String> = Vec::new();
        if self.adopted.is_some() {
            parts.push("another run has updated the group, so this run now maintains the new spec".into());
        }
        parts.extend(named("not made by any run", &self.unaccounted));
        parts.extend(named("gone", &self.vanished));
        parts.extend(next);
        if parts.is_empty() { Description::Routine("instances listed") } else { news(parts.join("; ")) }
    }
}
