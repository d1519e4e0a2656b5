//! Counts the work that templates do, in units of about one byte read or written.
//!
//! The count is thread-local, because the functions that a template calls cannot be passed any state. Rendering
//! never awaits, so no other task's work is counted.

use std::cell::Cell;

use crate::limits::{FLEET_TEMPLATE_WORK, MEMBER_TEMPLATE_WORK};

/// The cost of one byte of a template's result. Results cost more than other bytes because they may be kept.
pub const RESULT_UNITS: usize = 8;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// Limits the work on this thread until it is dropped. That work also counts against any budget opened earlier.
#[must_use]
pub struct WorkBudget {
    /// The part of the earlier budget that this one may not use.
    withheld: usize,
}

impl WorkBudget {
    /// Opens a budget for work that covers all members of a fleet at once, such as rendering their health polls.
    pub fn for_members(count: usize) -> Self {
        Self::open(FLEET_TEMPLATE_WORK.saturating_add(count.saturating_mul(MEMBER_TEMPLATE_WORK)))
    }

    pub fn open(units: usize) -> Self {
        let withheld = LEFT.get().saturating_sub(units);
        LEFT.set(LEFT.get() - withheld);
        Self { withheld }
    }
}

impl Drop for WorkBudget {
    fn drop(&mut self) {
        LEFT.set(LEFT.get() + self.withheld);
    }
}

/// The budget is used up.
pub struct Exhausted;

/// Takes units from the budget. After the first failure, every call fails until the budget is dropped.
pub fn spend(units: usize) -> Result<(), Exhausted> {
    LEFT.set(LEFT.get().saturating_sub(units));
    if LEFT.get() == 0 { Err(Exhausted) } else { Ok(()) }
}
