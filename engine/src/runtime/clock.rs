//! A run's own time, which is not affected when the system clock is set.
//!
//! A run's time starts from the system clock when a process loads the run, and then follows the host's
//! uptime. If the system clock is stepped, the two differ by an offset, which only alarms and calendars take
//! into account.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use rustix::time::{ClockId, clock_gettime};

use crate::{Core, Intent, Time, Workflow};

/// A smaller change of the system clock is not worth an event.
const SMALLEST_STEP_MILLIS: u64 = 1000;

/// If reading both clocks takes longer than this, the process was interrupted and the readings cannot be
/// compared.
const LONGEST_READING: Duration = Duration::from_millis(50);

/// A sleep rereads the clocks at least this often, because the system clock can be set and the host
/// suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// The time since this host started, including time for which it was suspended.
pub fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    clock_gettime(CLOCK).try_into().unwrap_or_default()
}

/// The system clock and the uptime at one moment.
fn read_both() -> (Time, Duration) {
    loop {
        let (before, wall) = (uptime(), Utc::now());
        if uptime().saturating_sub(before) < LONGEST_READING {
            return (wall, before);
        }
    }
}

#[derive(Clone)]
pub(super) struct Clock {
    start: Time,
    uptime_at_start: Duration,
    offset_millis: Arc<AtomicI64>,
}

impl Clock {
    /// Creates the clock for a run that this process has just loaded.
    pub fn of<W: Workflow>(core: &Core<W>) -> Self {
        let (wall, uptime_at_start) = read_both();
        // Open timers were set in the run's time, so the offset must be kept. Without any timers, the run's
        // time can return to the system's.
        let has_timer = core.open().values().any(|open| matches!(open.intent, Intent::Timer(_)));
        let start = if has_timer { wall - core.clock_offset() } else { wall };
        let offset_millis = Arc::new(core.clock_offset().num_milliseconds().into());
        Self { start: start.max(core.time()), uptime_at_start, offset_millis }
    }

    pub fn now(&self) -> Time {
        self.at(uptime())
    }

    fn at(&self, uptime: Duration) -> Time {
        self.start + uptime.saturating_sub(self.uptime_at_start)
    }

    /// How far the system clock is ahead of the run's time.
    pub fn offset(&self) -> TimeDelta {
        let (wall, uptime) = read_both();
        let measured = (wall - self.at(uptime)).num_milliseconds();
        if measured.abs_diff(self.offset_millis.load(Ordering::Relaxed)) >= SMALLEST_STEP_MILLIS {
            self.offset_millis.store(measured, Ordering::Relaxed);
        }
        TimeDelta::milliseconds(self.offset_millis.load(Ordering::Relaxed))
    }

    /// Waits until the run's time is `until`.
    pub async fn timer(self, until: Time) {
        sleep_until(until, || self.now()).await;
    }

    /// Waits until the system clock shows `until`.
    pub async fn alarm(self, until: Time) {
        sleep_until(until, || self.now() + self.offset()).await;
    }
}

async fn sleep_until(until: Time, now: impl Fn() -> Time) {
    while let Ok(left) = (until - now()).to_std() {
        tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
    }
}
