//! The receivers of a run's notifications, and the occasions on which they are notified.

use crate::prelude::*;

/// One receiver of a run's notifications.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Notify {
    /// The occasions on which it is notified.
    pub on: Vec<Occasion>,
    /// The request or the command. The notification is its body, or its standard input.
    pub call: Call,
}

/// A reason to notify.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// The run has a new question for a person.
    Waits,
    /// A failure holds the run up, or has ended it, or it has ended with members failed or skipped.
    Fails,
    /// The run has ended, in any way.
    Ends,
}
