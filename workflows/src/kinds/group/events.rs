//! What can happen to a group as a whole. Its members' events are a rollout's.

use super::record::{Changes, Version};
use crate::{prelude::*, rollout::Strategy};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupEvent {
    /// A look at the instances began. It goes on until it has news.
    Looking {},
    /// A look without the lock has news, so the lock is taken and the look repeated.
    Drifted {},
    Read(Box<GroupObservation>),
    Failed {
        error: String,
    },
    Dropped {},
    /// A round lists the instances again before it takes another down.
    Checking {},
    /// With any `missing`, the round takes no further member, and the next look decides afresh.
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

/// What a look under the lock found.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupObservation {
    /// The version that the group had converged to.
    pub recorded: Option<Version>,
    /// That version, if another run has converged to it since this one did, and it is now this one's goal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<Version>,
    pub changes: Changes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccounted: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vanished: Vec<String>,
    /// The instance that is left as it is, because it runs this engine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spared: Option<String>,
    /// Whether the run is to destroy the group, which no rollback takes back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_final: bool,
    pub next: Next,
}

/// What follows a look.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Another, because some instances' health has not been read.
    Look,
    /// Only time can tell what to do.
    Wait {
        cause: String,
    },
    /// The listing has none of the known instances, so nothing is done on its word. Once that has outlasted
    /// `settle`, a person is asked.
    Unlisted {
        ids: Vec<String>,
        is_settled: bool,
    },
    InStep,
    /// A rollout that does one thing with these members.
    Round {
        route: Strategy,
        members: Vec<Member>,
    },
}

impl Describe for GroupEvent {
    fn begins_rollback(&self) -> bool {
        matches!(self, Self::Undoing {})
    }
    fn describe(&self) -> Description {
        let reading = match self {
            GroupEvent::Looking {} => return Description::Routine("looking at the instances"),
            GroupEvent::Drifted {} => return Description::Routine("something has changed"),
            GroupEvent::Dropped {} => return Description::Routine("no longer looking"),
            GroupEvent::Checking {} => return Description::Routine("listing the instances again"),
            GroupEvent::Checked { missing } if missing.is_empty() => {
                return Description::Routine("no instance is missing");
            }
            GroupEvent::Checked { missing } => {
                return news(format!("not listed: {}; looking afresh", some_of(missing.iter())));
            }
            GroupEvent::Confirmed { gone, .. } => {
                return news(format!("confirmed as gone: {}", some_of(gone.iter())));
            }
            GroupEvent::RoundEnded {} => return Description::Routine("round ended"),
            GroupEvent::Undoing {} => return news("returning to how the group was before"),
            GroupEvent::Failed { error } => return news(error),
            GroupEvent::Read(reading) => reading,
        };
        let named = |label: &str, ids: &[String]| {
            (!ids.is_empty()).then(|| format!("{label}: {}", some_of(ids.iter())))
        };
        let next = match &reading.next {
            Next::Look => None,
            Next::Wait { cause } => Some(format!("waiting; {cause}")),
            Next::Unlisted { ids, .. } => named("none of the known instances is listed", ids),
            Next::InStep => Some("in step".into()),
            Next::Round { route, members } => {
                let ids: Vec<String> = members.iter().map(|member| member.id.clone()).collect();
                named(&format!("to {}", serde_json::json!(route).as_str().unwrap_or_default()), &ids)
            }
        };
        let adopted = reading
            .adopted
            .as_ref()
            .map(|_| "another run has updated the group, and its spec is kept up now".into());
        let parts = [
            adopted,
            named("no run accounts for", &reading.unaccounted),
            named("gone", &reading.vanished),
            next,
        ];
        let parts: Vec<String> = parts.into_iter().flatten().collect();
        if parts.is_empty() { Description::Routine("instances listed") } else { news(parts.join("; ")) }
    }
}
