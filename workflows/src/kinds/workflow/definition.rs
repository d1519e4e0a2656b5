//! A workflow as a run stores it.

use serde::{Deserialize, Serialize};

use crate::steps::Steps;

/// A graph of steps.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Workflow {
    /// How many steps may run at once.
    pub max_parallel: usize,
    /// The steps.
    pub steps: Steps,
}
