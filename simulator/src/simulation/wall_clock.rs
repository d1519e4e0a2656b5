//! The system clock, which may be set while runs go on.

use chrono::TimeDelta;

use super::{RunNumber, Simulation, task_state::TaskState};
use crate::prelude::*;

const LARGEST_STEP: Period = Period::seconds(600);

impl Simulation {
    /// What the system clock shows.
    pub fn wall_clock(&self) -> Time {
        self.now() + self.clock_offset
    }

    /// Draws whether the system clock is set at this point.
    pub(super) fn may_step_clock(&mut self) {
        if !self.occurs(self.faults.clock_step, Fault::ClockStepped) {
            return;
        }
        let step = TimeDelta::milliseconds(self.rng.within(LARGEST_STEP).as_millis().cast_signed());
        self.clock_offset += if self.rng.chance(0.5) { step } else { -step };
        self.wake_where(|state| matches!(state, TaskState::Alarm(_)));
    }

    pub(super) fn await_alarm(&mut self, run: RunNumber, seq: u64, until: Time) {
        let state = if self.wall_clock() >= until {
            TaskState::Ended(Ending::Elapsed)
        } else {
            TaskState::Alarm(until)
        };
        self.set_state(run, seq, state, Some(until - self.clock_offset));
    }
}
