//! A rehearsal of a definition that is sound finds nothing wrong with it, whatever its kind.

use rollbook_simulator::{RehearsalOptions, Rng, Timings, rehearse};

use crate::{
    scenarios::{Kind, Scenario, definition},
    trial::start,
};

#[test]
fn kinds_without_an_example_are_rehearsed_to_their_end_with_a_failure_and_a_power_cut() {
    for kind in [Kind::CrossedLocks, Kind::Withdrawal, Kind::Infrakit, Kind::NodeGroup] {
        let text = &Scenario::random(kind, &mut Rng::new(0)).first[0];
        let options = RehearsalOptions {
            seed: 0,
            members: 2,
            timings: Timings::default(),
            limits: Default::default(),
            now: start(),
        };
        let found = rehearse(&definition(text), &options);
        assert!(
            found.is_complete && found.problems.is_empty() && found.storms.violations.is_empty(),
            "{found:#?}"
        );
        assert!(
            !found.failures.is_empty() && !found.power_cuts.is_empty() && found.storms.runs > 0,
            "{found:#?}"
        );
    }
}
