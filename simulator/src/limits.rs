//! Every limit on a simulation. Work is counted in events, polls and listed members.

use crate::prelude::*;

/// The most members that a rehearsal makes up.
pub const MADE_UP_MEMBERS: u64 = 100_000;

/// The size of the sample on which failures and power cuts are rehearsed. A member that is the only one to reach some
/// step is kept too.
pub const SAMPLE_MEMBERS: usize = 12;

/// For a list with more members than this, a rehearsal leaves out the fleet's health checks, since each polls every
/// member.
pub const HEALTH_CHECKED_MEMBERS: usize = 200;

/// The work allowed for the run without faults.
pub const CLEAN_WORK: u64 = 6_000_000;

/// The work allowed for one run with faults.
pub const TRIAL_WORK: u64 = 200_000;

/// After this much work, no further run under random faults starts. It is also how long the faults of one such run
/// last.
pub const CHAOS_WORK: u64 = 8000;

/// After this much work, the failures and power cuts of the remaining steps are not rehearsed.
pub const STEPS_WORK: u64 = 600_000;

/// The most runs under random faults in one rehearsal. [`CHAOS_WORK`] may allow fewer.
pub const CHAOS_RUNS: usize = 10;

/// The most items in a made-up list that a template indexes.
pub const MADE_UP_ITEMS: usize = 100;

/// The shortest pause after an observation that found no change, in a run whose duration is not reported.
pub const UNTIMED_PAUSE: Period = Period::seconds(120);

/// The longest pause to which polls back off while nothing changes.
pub const LONGEST_BACKOFF: Period = Period::seconds(300);
