//! Weekly windows in which members may be taken.

use serde::{Deserialize, Serialize};

/// A stretch of wall-clock time on certain days. One whose end is not after its start ends on the next day.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// The days on which it opens.
    pub days: Vec<chrono::Weekday>,
    /// When it opens.
    pub from: chrono::NaiveTime,
    /// When it closes.
    pub to: chrono::NaiveTime,
    /// Whose clock that is.
    pub time_zone: chrono_tz::Tz,
}
