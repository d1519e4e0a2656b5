//! `rollbook freeze`: a closed window for the whole store, or for one fleet.

use serde_json::json;

use crate::harness::*;

#[test]
fn the_member_under_way_finishes_and_the_holds_of_around_are_released() {
    let bed = Bed::roll("members: [a, b]\naround: [{run: act mute, release: act unmute}]");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("freeze --reason 'sales week'");
    bed.unstall("patch a");
    engine.exits(3).says("sales week").says("rollbook unfreeze");
    bed.saw("mute, drain a, patch a, enable a, unmute");
    bed.clear_ledger();
    bed.ok("unfreeze");
    bed.ok("resume job");
    bed.saw("mute, drain b, patch b, enable b, unmute");
}

#[test]
fn no_run_starts_and_no_permit_is_granted_unless_a_person_breaks_the_freeze_with_a_reason() {
    let bed = Bed::workflow("steps: [{run: act one}]");
    bed.ok("freeze");
    assert!(bed.json("plan job.yaml")["blockers"].to_string().contains("frozen"));
    bed.exits(3, "run job.yaml --id held").says("frozen");
    bed.exits(3, "permit acquire a").says("frozen").says("--break-freeze");
    bed.exits(2, "resume held --break-freeze").says("--reason");
    bed.saw("");
    bed.ok("resume held --break-freeze --reason hotfix");
    bed.ok("history held").says("hotfix");
    bed.ok("run job.yaml --break-freeze --reason hotfix");
    bed.ok("permit run a --break-freeze --reason hotfix -- act two");
    bed.saw("one, one, two");
}

#[test]
fn a_run_that_broke_one_freeze_is_held_by_the_next() {
    let bed = Bed::roll("members: [a, b]");
    bed.ok("freeze");
    let engine = bed.spawn_until("run job.yaml --break-freeze --reason hotfix", "patch a");
    bed.ok("freeze --reason incident");
    bed.unstall("patch a");
    engine.exits(3).says("incident");
    bed.saw("drain a, patch a, enable a");
}

#[test]
fn a_freeze_of_one_fleet_holds_no_other() {
    let bed = Bed::roll("members: [a]\nname: web");
    bed.write_roll("db.yaml", "members: [b]");
    bed.ok("freeze --fleet web");
    bed.exits(3, "run job.yaml").says("rollbook unfreeze --fleet web");
    bed.ok("run db.yaml");
    bed.exits(2, "unfreeze").says("--fleet web");
    bed.saw("drain b, patch b, enable b");
}

#[test]
fn a_server_carries_a_held_run_on_when_the_freeze_runs_out() {
    let bed = Bed::roll("members: [a]");
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.exits(2, "freeze --until 2029-01-01T00:00:00Z").says("has passed");
    bed.ok("freeze --until 2030-01-02T00:00:00Z");
    bed.exits(3, "run job.yaml").says("until 2030-01-02");
    bed.set_clock("2030-01-02T00:00:01Z");
    let _server = bed.serve("");
    bed.await_state("job", "succeeded");
}

#[test]
fn a_wait_right_after_an_unfreeze_or_a_release_follows_the_run_to_its_end() {
    let bed = Bed::roll("members: [a]");
    let server = bed.serve("");
    for (id, begin, end) in [("one", "freeze", "unfreeze"), ("two", "permit acquire a", "permit release a")] {
        bed.ok(&server.remote(begin));
        bed.exits(3, &server.remote(&format!("run job.yaml --id {id}")));
        bed.ok(&server.remote(end));
        bed.ok(&server.remote(&format!("wait {id}")));
    }
    assert_eq!(bed.ledger().members("patch"), "a a");
}

#[test]
fn one_unfreeze_lifts_every_freeze_that_holds_a_run_up() {
    let bed = Bed::roll("members: [a]");
    let server = bed.serve("");
    for reason in ["sales", "audit", "holidays"] {
        bed.ok(&server.remote(&format!("freeze --reason {reason}")));
    }
    bed.exits(3, &server.remote("run job.yaml --id job"));
    bed.ok(&server.remote("unfreeze"));
    bed.ok(&server.remote("wait job"));
    bed.saw("drain a, patch a, enable a");
}

#[test]
fn rollbacks_releases_syncs_and_repairs_go_on() {
    let bed = Bed::with(&group(json!({"every": "100ms"})));
    let _supervisor = bed.spawn("run job.yaml");
    until("the group to be whole", || bed.instances() == "i01 i02 i03");
    bed.assert_quiet("job", "cloud");
    bed.write_roll("roll.yaml", "members: [a]");
    bed.ok("run roll.yaml");
    bed.write("zone.yaml", &sync(json!({})));
    bed.source("a");
    bed.ok("freeze");
    bed.clear_ledger();
    bed.ok("rollback roll --yes");
    bed.exits(1, "resume roll");
    bed.ok("run zone.yaml --once");
    bed.remove("cloud/i01");
    bed.await_line("create i04");
    bed.saw("drain a, revert a, enable a, add a, create i04");
    bed.ok("submit job.yaml --set image=v2 --set size=4");
    bed.await_status("job", "the freeze", |status| status.mentions("frozen"));
    assert_eq!(bed.images(), "v1 v1 v1");
}

#[test]
fn a_scheduled_time_in_a_freeze_counts_as_missed() {
    let bed = Bed::workflow("schedule: '0 3 * * *'\nsteps: [{run: act nightly}]");
    bed.set_clock("2030-01-01T02:59:57Z");
    bed.ok("freeze");
    bed.ok("submit job.yaml");
    let _server = bed.serve("");
    bed.await_event("job-schedule", "schedule_missed");
    bed.saw("");
}

#[test]
fn a_hotfix_supersedes_the_release_that_the_freeze_has_stopped() {
    let bed = Bed::roll("members: [a, b]");
    let release = bed.spawn_until("run job.yaml --id release", "patch a");
    bed.ok("freeze");
    bed.unstall("patch a");
    release.exits(3);
    bed.ok("run job.yaml --set version=3 --supersede --break-freeze --reason hotfix");
    bed.ok("unfreeze");
    bed.ok("resume --all");
    assert_eq!(bed.read("a.version") + &bed.read("b.version"), "3\n3\n");
}
