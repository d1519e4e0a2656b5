//! A wall clock that a test can set, for what is otherwise hours or months away.

use std::process::Command;

use chrono::{DateTime, TimeDelta, Utc};

use super::{Bed, CHECKOUT};

impl Bed {
    /// Moves the clock of this bed's processes to an RFC 3339 time, from which it runs on.
    /// Call it once before starting any of them. It builds `clock.c` with the `cc` that Rust links with.
    pub fn set_clock(&self, time: &str) {
        let library = self.path("clock.so");
        if !library.exists() {
            let source = format!("{CHECKOUT}/tests/cli/harness/clock.c");
            let built = Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library).status();
            assert!(built.unwrap().success());
            self.set_env("LD_PRELOAD", library.to_str().unwrap());
            self.set_env("CLOCK_SHIFT", self.path("shift").to_str().unwrap());
            self.set_env("TIMER_SHIFT", self.path("timer-shift").to_str().unwrap());
        }
        let time: DateTime<Utc> = time.parse().unwrap();
        self.write("shift", &(time.timestamp() - Utc::now().timestamp()).to_string());
    }

    /// Lets time pass at once, for timeouts too. [`Self::set_clock`] must have been called.
    pub fn let_pass(&self, time: TimeDelta) {
        self.set_clock(&(self.now() + time).to_rfc3339());
        let seconds = self.read("timer-shift").parse().unwrap_or(0) + time.num_seconds();
        self.write("timer-shift", &seconds.to_string());
    }

    pub fn now(&self) -> DateTime<Utc> {
        Utc::now() + TimeDelta::seconds(self.read("shift").parse().unwrap_or(0))
    }
}
