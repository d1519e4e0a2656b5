//! `check`: polls until a health gate passes.

use rollbook_engine::Period;
use serde::{Deserialize, Serialize};

use super::Call;

/// A health gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// One poll.
    pub poll: Call,
    /// When it has passed.
    pub pass: Pass,
    /// The pause between polls.
    pub interval: Period,
    /// The time that one poll has.
    pub poll_timeout: Period,
}

/// What a gate asks of its polls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pass {
    /// This many good ones in a row.
    Count(u32),
    /// Only good ones for this long.
    Duration(Period),
}
