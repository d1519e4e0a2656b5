//! Every limit on a simulation. Work is counted in entries, polls and listed members.

use rollbook_engine::Period;

/// The most members that a rehearsal makes up.
pub const MADE_UP_MEMBERS: u64 = 100_000;

/// Members of a fleet on which failures and power cuts are rehearsed, besides any that a step needs.
pub const SAMPLE_MEMBERS: usize = 12;

/// Members of a list above which a rehearsal leaves out the surveys, each of which polls them all.
pub const SURVEYED_MEMBERS: usize = 200;

/// Work for the run without faults.
pub const CLEAN_WORK: u64 = 6_000_000;

/// Work for one run with faults.
pub const TRIAL_WORK: u64 = 200_000;

/// Work after which no further run under random faults is begun, and after which the faults of one stop.
pub const STORMS_WORK: u64 = 8000;

/// Work after which no further step's failure and power cut are rehearsed.
pub const STEPS_WORK: u64 = 600_000;

/// Runs under random faults in one rehearsal, if [`STORMS_WORK`] lasts for as many.
pub const STORMS: usize = 10;

/// Items in a made-up list that a template indexes.
pub const MADE_UP_ITEMS: usize = 100;

/// The least pause after a look without news, in a run whose duration is of no interest.
pub const UNTIMED_PAUSE: Period = Period::seconds(120);

/// The longest pause to which polls without news are stretched.
pub const LONGEST_STRETCH: Period = Period::seconds(300);
