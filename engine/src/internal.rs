//! What the `rollbook` program and its simulator need beyond the documented interface.
//!
//! Anything here may change in any release.

#[cfg(feature = "runtime")]
pub use crate::runtime::{
    clock::uptime,
    driver::with_shutdown,
    locks::{break_locks, first_notes, versioned_notes, waiters, write_notes},
    reader::decode_summary,
    signal::{encode_signal, record_inbox, unread_signals},
};
use crate::{Actor, Period};
pub use crate::{
    core::{Batch, CoreExt, SharedChange},
    dispatcher::{Completion, Dispatcher, Task, TaskCommand},
    entry::{decode_entry, encode_entry},
    queue::{LockStep, QUEUE_POLL_INTERVAL, Waiter, memo_key, next_lock_step},
};

/// Sets the id of the inbox message that carried an actor's request.
pub fn with_message(actor: Actor, message: Option<u64>) -> Actor {
    Actor { message, ..actor }
}

/// Internal methods of [`Period`].
pub trait PeriodExt {
    /// Truncates the period for display: to its two largest units, and to whole seconds from one second up.
    fn rounded(self) -> Self;
}

impl PeriodExt for Period {
    fn rounded(self) -> Self {
        const MINUTE: u64 = 60_000;
        const HOUR: u64 = 60 * MINUTE;
        const DAY: u64 = 24 * HOUR;
        let unit = match self.as_millis() {
            0..1000 => 1,
            1000..HOUR => 1000,
            HOUR..DAY => MINUTE,
            DAY.. => HOUR,
        };
        Self::millis(self.as_millis() / unit * unit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_keeps_two_units() {
        let rounded = |text: &str| text.parse::<Period>().unwrap().rounded().to_string();
        assert_eq!([rounded("1h2m3s"), rounded("2s700ms"), rounded("40ms")], ["1h2m", "2s", "40ms"]);
    }
}
