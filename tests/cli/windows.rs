//! Maintenance windows, under a clock that the test sets.

use chrono::{DateTime, Utc};

use crate::harness::*;

/// 8 January 2030 is a Tuesday, and Oslo is then an hour ahead of UTC.
fn nightly(now: &str) -> Bed {
    let bed = Bed::roll(
        r#"
        members: [a, b]
        windows: [{days: [Tue, Wed], from: "22:00", to: "02:00", time_zone: Europe/Oslo}]
        around: [{name: mute, run: act mute, release: act unmute}]
        "#,
    );
    bed.set_clock(now);
    bed
}

#[track_caller]
fn await_closed_until(bed: &Bed, opening: &str) {
    bed.await_status("job", &format!("a wait until {opening}"), |status| {
        let mut activity = status["activity"].as_array().unwrap().iter();
        status.is_driven() && status.holds().is_empty() && activity.any(|timer| timer["until"] == opening)
    });
}

#[test]
fn nothing_starts_on_another_day_and_a_run_that_stays_starts_when_the_window_opens() {
    let bed = nightly("2030-01-10T21:30:00Z");
    assert!(bed.json("plan job.yaml")["blockers"].to_string().contains("window"));
    let engine = bed.spawn("run job.yaml");
    await_closed_until(&bed, "2030-01-15T21:00:00Z");
    bed.ok("status job").says("window");
    engine.kill();
    bed.saw("");
    bed.set_clock("2030-01-15T20:59:58Z");
    bed.ok("resume job");
    assert!(text(&bed.events("job", "step_started")[0]["time"]).starts_with("2030-01-15T21:0"));
    assert_eq!(bed.ledger().members("enable"), "a b");
}

#[test]
fn a_member_under_way_returns_to_service_and_around_is_released_between_windows() {
    for just_before_or_after_closing in ["2030-01-09T00:59:58Z", "2030-01-09T01:05:00Z"] {
        let bed = nightly("2030-01-09T00:50:00Z");
        bed.spawn_until("run job.yaml", "drain a").kill();
        bed.set_clock(just_before_or_after_closing);
        let engine = bed.spawn("resume job");
        until("the window to close", || {
            bed.now() >= "2030-01-09T01:00:00Z".parse::<DateTime<Utc>>().unwrap()
        });
        bed.unstall("drain a");
        await_closed_until(&bed, "2030-01-09T21:00:00Z");
        bed.saw("mute, drain a, patch a, enable a, unmute");
        engine.kill();
        bed.clear_ledger();
        bed.set_clock("2030-01-09T21:10:00Z");
        bed.ok("resume job");
        bed.saw("mute, drain b, patch b, enable b, unmute");
    }
}

#[test]
fn a_hold_that_outlasts_its_window_is_a_wait_and_is_notified() {
    let bed = nightly("2030-01-09T00:50:00Z");
    bed.write("job.yaml", &format!("{}\nnotify: {{run: cat >> heard, on: fails}}", bed.read("job.yaml")));
    bed.spoil("unmute");
    bed.spawn_until("run job.yaml", "drain a").kill();
    bed.unstall("drain a");
    bed.set_clock("2030-01-09T09:00:00Z");
    let _engine = bed.spawn("resume job");
    until("the notification", || bed.read("heard").contains("unmute is broken"));
    bed.ok("list").says("its hold stays between windows");
    bed.mend("unmute");
    bed.follow_fix(&bed.status("job").waits()[0]);
    await_closed_until(&bed, "2030-01-09T21:00:00Z");
    bed.saw("mute, drain a, patch a, enable a, unmute, unmute");
    bed.status("job").waits_for("no window is open");
}

#[test]
fn a_window_that_passed_while_no_engine_ran_is_not_used() {
    let bed = nightly("2030-01-08T12:00:00Z");
    let engine = bed.spawn("run job.yaml");
    await_closed_until(&bed, "2030-01-08T21:00:00Z");
    engine.kill();
    bed.set_clock("2030-01-09T12:00:00Z");
    let _engine = bed.spawn("resume job");
    await_closed_until(&bed, "2030-01-09T21:00:00Z");
    bed.saw("");
}

#[test]
fn a_window_keeps_local_time_across_a_daylight_saving_change() {
    let bed = nightly("2030-03-28T12:00:00Z");
    let engine = bed.spawn("run job.yaml");
    await_closed_until(&bed, "2030-04-02T20:00:00Z");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("");
}

#[test]
fn a_window_follows_the_hosts_rules_for_its_zone() {
    let bed = nightly("2030-01-08T12:00:00Z");
    // A TZif file in which the zone is always five hours ahead of UTC.
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let rules = [b"TZif", &[0; 16][..], &counts, &(5 * 3600_u32).to_be_bytes(), b"\0\0NEW\0"].concat();
    bed.touch("zones/Europe/Oslo");
    std::fs::write(bed.path("zones/Europe/Oslo"), rules).unwrap();
    bed.set_env("TZDIR", bed.path("zones").to_str().unwrap());
    let _engine = bed.spawn("run job.yaml");
    await_closed_until(&bed, "2030-01-08T17:00:00Z");
}

#[test]
fn a_failed_member_is_retried_outside_the_window_but_no_other_starts() {
    let bed = nightly("2030-01-09T00:50:00Z");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml");
    bed.mend("patch a");
    bed.set_clock("2030-01-09T09:00:00Z");
    bed.ok("retry job");
    let _engine = bed.spawn("resume job");
    await_closed_until(&bed, "2030-01-09T21:00:00Z");
    bed.saw("mute, drain a, patch a, patch a, enable a, unmute");
}

#[test]
fn a_rollback_waits_for_a_window_unless_told_not_to() {
    let bed = nightly("2030-01-08T21:30:00Z");
    bed.ok("run job.yaml");
    bed.clear_ledger();
    bed.set_clock("2030-01-09T09:00:00Z");
    bed.ok("rollback job --yes");
    let engine = bed.spawn("resume job");
    await_closed_until(&bed, "2030-01-09T21:00:00Z");
    bed.saw("");
    bed.ok("rollback job --yes --ignore-windows");
    engine.exits(1);
    bed.saw("mute, drain b, revert b, enable b, drain a, revert a, enable a, unmute");
}

#[test]
fn an_interrupt_leaves_a_closed_window_at_once() {
    let bed = nightly("2030-01-08T12:00:00Z");
    let engine = bed.spawn("run job.yaml");
    await_closed_until(&bed, "2030-01-08T21:00:00Z");
    engine.signal(Signal::INT);
    engine.exits(130);
}
