//! A sync that has nothing to do costs nothing, however long that lasts.

use rollbook_engine::Period;
use rollbook_simulator::{Simulation, suggested_fix};
use rollbook_workflows::run::Purpose;

use crate::{
    medium::Encoded,
    scenarios::{definition, member, world},
    trial::{start, submission},
};

const SYNC: &str = "
kind: enrollment-sync
name: dns
members: {run: inventory}
target: {commands: {list: list, create: add, destroy: remove}}
every: 1h
";

#[test]
fn an_idle_year_adds_nothing_to_the_history_or_to_a_restart() {
    let (sync, medium) = (definition(SYNC), Encoded::new(0));
    let mut simulation = Simulation::new(0, world(&sync), start());
    simulation.backs_off = false;
    simulation.store_in(Box::new(medium.clone()));
    let run = simulation.submit(submission("dns".into(), sync, Purpose::Keep)).unwrap();
    let days = |days: u64| Period::seconds(days * 86_400);
    // Gives the bytes that the restart read, and the events that it added.
    let restart = |simulation: &mut Simulation| {
        let before = simulation.history(run).len();
        simulation.kill(run);
        simulation.pass_time(days(1));
        (medium.0.borrow().bytes_loaded, simulation.history(run).len() - before)
    };
    simulation.pass_time(days(1));
    let (_, events_of_a_restart) = restart(&mut simulation);
    let bytes_of_a_restart = {
        rollbook_simulator::LogBackend::read(&mut medium.clone(), run).unwrap();
        medium.0.borrow().bytes_loaded
    };
    let (stored, work) = (medium.0.borrow().runs.clone(), simulation.work());

    simulation.pass_time(days(365));
    assert!(simulation.work() - work > 365 * 24, "it has not looked every hour");
    assert!(medium.0.borrow().runs == stored);
    assert_eq!(restart(&mut simulation), (bytes_of_a_restart, events_of_a_restart));

    simulation.world.inventory.push(member("late"));
    assert!(
        simulation.run_until(1000, &mut suggested_fix, &|it| it
            .world
            .entries("dns")
            .iter()
            .any(|it| it.id == "late"))
    );
    assert_eq!(simulation.violation(), None);
}
