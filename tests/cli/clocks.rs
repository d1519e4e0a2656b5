//! A system clock that is set while a run goes on, and a process that is stopped.

use chrono::{TimeDelta, Utc};

use crate::harness::*;

fn step_clock(bed: &Bed, hours: i64) {
    bed.set_clock(&(bed.now() + TimeDelta::hours(hours)).to_rfc3339());
}

fn with_clock(bed: Bed) -> Bed {
    bed.set_clock(&Utc::now().to_rfc3339());
    bed
}

#[test]
fn a_clock_that_is_set_back_lengthens_no_wait() {
    let bed = with_clock(Bed::workflow("steps: [{run: act one}, {sleep: 100ms}, {run: act two}]"));
    let run = bed.spawn_until("run job.yaml", "one");
    step_clock(&bed, -24);
    bed.unstall("one");
    run.exits(0).says("the system clock was set");
    bed.saw("one, two");
}

#[test]
fn a_clock_that_is_set_forward_shortens_no_wait_even_after_a_restart() {
    let bed = with_clock(Bed::workflow(
        "steps: {nap: {sleep: 1h}, after: {needs: [nap], run: act after}, other: {run: act other}}",
    ));
    let run = bed.spawn_until("run job.yaml", "other");
    step_clock(&bed, 24);
    bed.unstall("other");
    bed.await_event("job", "run_clock_stepped");
    run.kill();

    let _resumed = bed.spawn("resume job");
    bed.await_event("job", "run_resumed");
    let left = time(&bed.status("job")["activity"][0]["until"]) - bed.now();
    assert!((55..=60).contains(&left.num_minutes()), "{left}");
    bed.saw("other");
}

#[test]
fn a_window_goes_by_the_clock_as_it_is_set() {
    let bed = Bed::roll("members: [a, b]\nwindows: [{from: '02:00', to: '04:00'}]");
    bed.set_clock("2030-01-01T02:30:00Z");
    let _run = bed.spawn_until("run job.yaml", "patch a");
    step_clock(&bed, -2);
    bed.unstall("patch a");
    bed.await_status("job", "a closed window", |status| {
        status.mentions("no window is open until Tue 2030-01-01 02:00")
    });
    assert_eq!(bed.ledger().members("patch"), "a");
}

#[test]
fn a_gate_does_not_count_the_time_for_which_its_process_was_stopped() {
    let bed = Bed::workflow("steps: [{check: {run: act poll, duration: 3s, interval: 100ms}}]");
    let run = bed.spawn("run job.yaml");
    bed.await_line("poll");
    run.signal(Signal::STOP);
    // The time that passes is the fault.
    std::thread::sleep(std::time::Duration::from_secs(4));
    bed.clear_ledger();
    run.signal(Signal::CONT);
    run.exits(0);
    assert!(bed.ledger().count("poll") > 3, "{}", bed.ledger().len());
}

#[test]
fn a_cron_pattern_that_systems_read_differently_is_refused() {
    let validate = |code, pattern: &str| {
        Bed::workflow(&format!("schedule: '{pattern}'\nsteps: [{{run: act}}]"))
            .exits(code, "validate job.yaml")
    };
    for pattern in [
        "0 0 3 ? * 2-6",
        "0 0 3 * * 1",
        "0 3 ? * 2",
        "0 3 * * 6L",
        "0 3 * * 2#1",
        "0 3 1-7 * */7",
        "0 3 1 * Mon",
        "0 3 * * ? *",
    ] {
        let refusal = validate(2, pattern);
        assert!(refusal.has("means different things") || refusal.has("is not a cron pattern"), "{refusal}");
    }
    for pattern in
        ["0 3 * * 1-5", "0 0 3 ? * Mon-Fri", "0 3 * * Sun#1", "0 3 1,15 * *", "*/5 * * * * *", "@daily"]
    {
        validate(0, pattern);
    }
}

#[test]
fn a_gate_has_time_for_its_polls_after_a_restart() {
    let bed = Bed::workflow("steps: [{check: {run: act poll, duration: 3s, interval: 100ms, timeout: 1h}}]");
    bed.set_clock("2030-01-01T00:00:00Z");
    bed.spawn_until("run job.yaml", "poll").kill();
    bed.unstall("poll");
    let deadline = time(&bed.events("job", "step_started")[0]["deadline"]);
    bed.set_clock(&(deadline - TimeDelta::seconds(2)).to_rfc3339());
    bed.ok("resume job");
}
