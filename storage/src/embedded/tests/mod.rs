//! Tests the log against a simple model, on a disk that loses power, fills up, fails and corrupts data.
//!
//! Every test runs fixed seeds and names the one that fails. `ROLLBOOK_TEST_SEED` runs that seed alone, and
//! `ROLLBOOK_TEST_ROUNDS` multiplies the number of seeds.

mod crashes;
mod damage;
mod harness;
mod model;
mod simulated;

use std::panic::{AssertUnwindSafe, catch_unwind};

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

fn for_seeds(count: u64, mut test: impl FnMut(u64)) {
    let all = 0..count * variable("ROLLBOOK_TEST_ROUNDS").unwrap_or(1);
    for seed in variable("ROLLBOOK_TEST_SEED").map_or(all, |seed| seed..seed + 1) {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(seed)));
        assert!(outcome.is_ok(), "to see it again: ROLLBOOK_TEST_SEED={seed}");
    }
}
