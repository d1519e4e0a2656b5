//! The system clock, which may be set while runs go on.

use chrono::TimeDelta;
use rollbook_engine::{Ending, Period, Time};

use super::{RunNumber, Simulation, flight::Stage};
use crate::chance::Fault;

const LARGEST_STEP: Period = Period::seconds(600);

impl Simulation {
    /// What the system clock shows.
    pub fn wall_clock(&self) -> Time {
        self.now() + self.clock_offset
    }

    /// Draws whether the system clock is set at this point.
    pub(super) fn may_step_clock(&mut self) {
        if !self.suffers(self.faults.clock_step, Fault::ClockStepped) {
            return;
        }
        let step = TimeDelta::milliseconds(self.dice.within(LARGEST_STEP).as_millis().cast_signed());
        self.clock_offset += if self.dice.chance(0.5) { step } else { -step };
        self.wake_where(|stage| matches!(stage, Stage::Alarm(_)));
    }

    pub(super) fn await_alarm(&mut self, run: RunNumber, seq: u64, until: Time) {
        let stage =
            if self.wall_clock() >= until { Stage::Ended(Ending::Elapsed) } else { Stage::Alarm(until) };
        self.pass(run, seq, stage, Some(until - self.clock_offset));
    }
}
