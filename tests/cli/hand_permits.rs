//! `rollbook permit`: work by hand, under the same budgets as any run.

use serde_json::json;

use crate::harness::*;

#[test]
fn permits_are_taken_all_or_none_and_a_refusal_names_the_holder() {
    let bed = Bed::new();
    bed.ok("permit acquire a --reason 'disk swap'");
    let out = bed.json("members --out");
    assert!(text(&out[0]["reason"]).contains("disk swap"), "{out}");
    bed.exits(3, "permit acquire b a").says(text(&out[0]["holder"]));
    assert_eq!(column(&bed.json("members --out"), "id"), ["a"]);
    bed.exits(2, "permit release a b").says("nobody has a permit for b");
    let waiting = bed.spawn("permit acquire b a --wait");
    waiting.await_words("must wait");
    bed.ok("permit release a --reason done");
    waiting.exits(0);
    assert_eq!(column(&bed.json("members --out"), "id"), ["a", "b"]);
    bed.ok("permit release b");
    assert_eq!(column(&bed.json("members --out"), "id"), ["a"]);
    bed.ok(&format!("history {}", text(&out[0]["holder"]))).says("disk swap").says("done");
}

#[test]
fn a_wait_that_is_interrupted_takes_nothing_later() {
    let bed = Bed::new();
    bed.ok("permit acquire a");
    let waiting = bed.spawn("permit acquire a --wait");
    waiting.await_words("must wait");
    waiting.signal(Signal::INT);
    waiting.exits(130);
    bed.ok("permit release a");
    bed.ok("resume --all");
    assert_eq!(bed.json("members --out"), json!([]));
}

#[test]
fn a_command_keeps_its_permits_while_it_runs_and_when_it_fails() {
    let bed = Bed::roll("members: [a]");
    bed.spoil("play");
    let command = bed.spawn_until("permit run a -- act play", "play");
    bed.exits(2, "permit release a").says("still running");
    let run = bed.spawn("run job.yaml");
    run.await_words("by hand");
    bed.unstall("play");
    command.exits(1).says("rollbook permit release a");
    run.exits(3);
    bed.saw("play");
    bed.ok("permit release a");
    bed.ok("permit run a -- act replay");
    bed.ok("resume job");
    bed.saw("play, replay, drain a, patch a, enable a");
    bed.exits(7, "permit run b -- sh -c 'exit 7'");
    bed.exits(127, "permit run c -- no-such-program");
    assert_eq!(column(&bed.json("members --out"), "id"), ["b"]);
}

#[test]
fn a_command_that_outlives_a_killed_rollbook_keeps_its_permit() {
    let bed = Bed::new();
    let command = bed.spawn_until("permit run a -- act play", "play");
    until("the command to be recorded", || {
        bed.json("members a")[0]["processes"].as_array().is_some_and(|it| it.len() == 2)
    });
    assert_eq!(command.kill_or_code(), None);
    bed.exits(2, "permit release a").says("still running");
    bed.unstall("play");
    bed.await_no_process();
    bed.exits(3, "permit acquire a");
    bed.ok("permit release a");
    bed.ok("permit acquire a");
}

#[test]
fn a_run_under_permit_run_shares_its_permits() {
    let bed = Bed::roll("members: [a, b]");
    bed.ok(&format!("permit run a -- {} run job.yaml --only a", env!("CARGO_BIN_EXE_rollbook")));
    bed.saw("drain a, patch a, enable a");
    bed.exits(1, &format!("permit run a -- {} run job.yaml --only b", env!("CARGO_BIN_EXE_rollbook")))
        .says("That is a deadlock");
    bed.saw("drain a, patch a, enable a");
}

#[test]
fn a_server_takes_permits_shows_members_and_counts_them() {
    let bed = Bed::with("kind: budget\nname: db\nmembers: [a, b, c]\nmax_unavailable: 1");
    let server = bed.serve("");
    let api = server.api();
    bed.ok(&server.remote("submit job.yaml"));
    assert_eq!(api.post("permits", &json!({"members": ["a"]})).is(201)["state"], "in-force");
    assert_eq!(api.post("permits", &json!({"members": ["b"]})).is(201)["state"], "failed");
    api.post("permits", &json!({"members": []})).is(400);
    bed.exits(3, &server.remote("permit acquire b")).says("budget db");
    assert_eq!(column(&bed.json(&server.remote("members --out")), "id"), ["a"]);
    api.post("freeze", &json!({"fleet": "web"})).is(201);
    let metrics = api.get("/metrics").body;
    for line in [
        "rollbook_members_out 1",
        "rollbook_budget_members_out{name=\"db\"} 1",
        "rollbook_frozen{fleet=\"web\"} 1",
    ] {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
    bed.ok(&server.remote("unfreeze --fleet web"));
    bed.ok(&server.remote("permit release a"));
    bed.ok(&format!("{} -- act play", server.remote("permit run b")));
    until("the permit to go back", || bed.json("members --out") == json!([]));
    bed.saw("play");
}

#[test]
fn a_wait_of_the_command_for_its_own_permits_fails_at_once() {
    let (bed, rollbook) = (Bed::roll("members: [b]"), env!("CARGO_BIN_EXE_rollbook"));
    bed.write("db.yaml", "kind: budget\nname: db\nmembers: [a, b]");
    bed.ok("submit db.yaml");
    bed.exits(1, &format!("permit run a -- {rollbook} run job.yaml")).says("That is a deadlock");
    bed.ok("permit release a");

    bed.write_roll("job.yaml", "members: [a]");
    let inner = format!("sh -c 'act play; {rollbook} run job.yaml --set version=3'");
    let command = bed.spawn_until(&format!("permit run a -- {inner}"), "play");
    let holder_of_the_lock = bed.spawn("run job.yaml");
    holder_of_the_lock.await_words("must wait");
    bed.unstall("play");
    holder_of_the_lock.exits(1).says("That is a deadlock");
    command.exits(0);
}

#[test]
fn nested_commands_share_all_their_permits_and_nobody_else_shares_a_runs() {
    let (bed, rollbook) = (Bed::roll("members: [a]"), env!("CARGO_BIN_EXE_rollbook"));
    bed.ok(&format!("permit run a -- {rollbook} permit run b -- {rollbook} run job.yaml"));
    bed.clear_ledger();
    let _roll = bed.spawn_until("run job.yaml --id roll", "patch a");
    bed.set_env("ROLLBOOK_PERMIT", "roll");
    bed.exits(3, "permit acquire a").says("run roll has a out");
}

#[test]
fn a_permit_that_is_granted_after_its_asker_was_killed_goes_back() {
    let bed = Bed::new();
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.ok("permit acquire a");
    let waiting = bed.spawn("permit acquire a --wait");
    waiting.await_words("must wait");
    waiting.kill();
    bed.ok("permit release a");
    let mut server = bed.serve("");
    bed.await_event("permit", "hand_offered");
    server.kill();
    bed.set_clock("2030-01-01T12:10:00Z");
    server.restart();
    until("the permit to go back", || bed.json("members --out") == json!([]));
}

#[test]
fn an_id_that_is_only_known_in_another_scope_needs_a_scope() {
    let bed = Bed::roll("members: [a]\nscope: shards");
    let roll = bed.spawn_until("run job.yaml", "patch a");
    bed.exits(2, "permit acquire a").says("--scope shards");
    bed.unstall("patch a");
    roll.exits(0);
    bed.exits(2, "permit acquire a").says("--scope shards");
    bed.ok("permit acquire a --scope ''");
}

#[test]
fn a_permit_or_a_freeze_says_when_it_has_made_the_store() {
    for command in ["permit acquire a", "freeze"] {
        let bed = Bed::new();
        bed.ok(command).says("there was no store");
        bed.ok("freeze --fleet wbe").omits("there was no store").says("no run has changed a fleet named wbe");
    }
}
