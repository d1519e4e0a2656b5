//! What is handed in to be run. It is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::definition::Definition;

/// What a user submitted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    /// The run's id.
    pub id: String,
    /// A random token that makes its keys unique across stores.
    pub uid: String,
    /// The definition.
    pub definition: Definition,
    /// The folder in which its commands run.
    pub folder: String,
    /// Which members it is for.
    pub selection: Selection,
    /// Whether it cancels a run that holds its fleet.
    pub supersede: bool,
    /// What it is for.
    pub purpose: Purpose,
}

/// What a run of a group or a sync is for. Other kinds simply run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// To do what its definition says, for ever if that loops.
    #[default]
    Keep,
    /// To converge once.
    Once,
    /// To remove all that it owns.
    Destroy,
    /// The same, because it was cancelled.
    Terminate,
}

impl Purpose {
    /// Whether the run removes all that it owns.
    pub fn destroys(self) -> bool {
        matches!(self, Self::Destroy | Self::Terminate)
    }
}

/// Narrows a rolling update to some of its members.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// If any are named, only these.
    pub only: Vec<String>,
    /// Not these.
    pub exclude: Vec<String>,
}
