//! Commands give the same results with `--server` as on a store.

use serde_json::json;

use super::*;
use crate::harness::*;

/// Takes a bed through `story` once on its store and once through a server, and compares what was done.
fn both_ways(make: impl Fn() -> Bed, story: impl Fn(&Bed)) {
    let (direct, served) = (make(), make());
    story(&direct);
    let server = served.serve("");
    served.set_env("ROLLBOOK_SERVER", &server.url);
    served.set_env("ROLLBOOK_TOKEN", &server.token);
    // A command that opened a store after all would fail.
    served.set_env("ROLLBOOK_STORE", "/dev/null/store");
    story(&served);
    assert_eq!(*direct.ledger(), *served.ledger());
}

#[test]
fn reading_commands_print_the_same() {
    let bed = Bed::roll("members: [{id: a, zone: x}, {id: b, zone: y}]\nbudget: {max_failures: 1}");
    bed.write("group.yaml", &group(json!({})));
    bed.write("sync.yaml", &sync(json!({})));
    bed.source("a b");
    bed.spoil("patch b");
    bed.exits(5, "run job.yaml --id r --reason why");
    let server = bed.serve("");
    let time = time(&bed.events("r", "member_succeeded")[0]["time"]).to_rfc3339();
    // Ages are the only digits that may differ from one moment to the next.
    let ageless = |said: Said| {
        [said.stdout, said.stderr].map(|text| {
            let is_age =
                |word: &&str| word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['s', 'm']);
            text.split(' ')
                .filter(|word| !word.is_empty() && !is_age(word))
                .collect::<Vec<_>>()
                .join(" ")
                .replace('\n', " ")
        })
    };
    for (code, command) in [
        (0, "list"),
        (0, "list --all"),
        (0, "status job"),
        (0, "status r --at 9"),
        (0, &format!("status r --at {time}")),
        (0, "history r"),
        (0, "history r --follow --member b"),
        (0, "history r --step patch"),
        (0, "history r --brief"),
        (0, "history --member b --brief"),
        (0, "logs r patch"),
        (0, "logs r patch --member nobody"),
        (0, "graph r"),
        (0, "graph job.yaml"),
        (0, "validate job.yaml"),
        (0, "plan job.yaml --exclude a"),
        (0, "plan group.yaml --set size=2"),
        (0, "plan sync.yaml"),
        (0, "rollback r --plan"),
        (5, "wait r"),
        (5, "resume r"),
        (5, "run job.yaml --id r"),
        (2, "run job.yaml --id r --set version=9"),
        (2, "run job.yaml --set nothing=1"),
        (2, "status 'no/such run?'"),
        (2, "status .."),
        (2, "status r --at 9999"),
        (2, "logs r nothing"),
        (2, "pause r"),
        (2, "rollback r"),
        (2, "destroy job.yaml --yes"),
    ] {
        for command in [command.to_owned(), format!("{command} --json")] {
            let (direct, served) = (bed.exits(code, &command), bed.exits(code, &server.remote(&command)));
            assert_eq!(ageless(direct), ageless(served), "{command}");
        }
    }
}

#[test]
fn a_run_is_started_answered_and_rolled_back_alike() {
    let make = || Bed::roll("members: [a, b, c]\nbudget: {canary: 1, approve_after_canary: true}");
    both_ways(make, |bed| {
        bed.exits(3, "run job.yaml --id r").says("a patch").says("rollbook approve r");
        bed.ok("pause r").says("starts nothing new");
        bed.ok("approve r");
        bed.spoil("patch b");
        bed.exits(3, "resume --all").says("| patch b is broken");
        bed.ok("retry r --member b");
        bed.exits(3, "resume r");
        bed.ok("skip r --member b");
        assert_eq!(bed.exits(5, "resume r --json").json()["members"][1]["state"], "skipped");
        assert_eq!(bed.json("release r --member b --forget")["finished"], true);
        bed.ok("rollback r --yes").says("Will be undone");
        bed.exits(1, "resume r").says("rolled-back");
    });
}

#[test]
fn resume_shows_what_the_server_did_before_the_client_began_to_follow() {
    let bed = Bed::with(GATED);
    let server = bed.serve("");
    bed.set_env("ROLLBOOK_SERVER", &server.url);
    bed.set_env("ROLLBOOK_TOKEN", &server.token);
    bed.exits(3, "run job.yaml --id r");
    bed.ok("pause r");
    bed.ok("approve r");
    bed.ok("resume r").says("no longer paused");
}

#[test]
fn a_run_is_rejected_or_cancelled_alike() {
    both_ways(
        || Bed::with(&format!("on_failure: fail\n{GATED}")),
        |bed| {
            for (id, command, state) in [("r", "reject", "failed"), ("c", "cancel", "cancelled")] {
                assert_eq!(bed.ok(&format!("submit job.yaml --id {id}")).stdout, format!("{id}\n"));
                bed.exits(3, &format!("resume {id}"));
                bed.ok(&format!("{command} {id}"));
                assert_eq!(bed.exits(1, &format!("resume {id} --json")).json()["state"], state);
            }
        },
    );
}

#[test]
fn a_sync_converges_once_and_is_destroyed_alike() {
    both_ways(
        || Bed::with(&sync(json!({}))),
        |bed| {
            bed.source("a");
            bed.ok("run job.yaml --once");
            assert_eq!(bed.records(), "a");
            bed.exits(2, "destroy job.yaml").says("Will be removed from the target").says("--yes");
            bed.ok("destroy job.yaml --yes");
            assert_eq!(bed.records(), "");
        },
    );
}

#[test]
fn once_leaves_a_sync_that_the_server_keeps_when_it_has_converged() {
    let bed = Bed::with(&sync(json!({})));
    let server = bed.serve("");
    bed.source("a");
    bed.ok(&server.remote("submit job.yaml"));
    bed.await_records("a");
    bed.source("a b");
    bed.ok(&server.remote("run job.yaml --once"));
    assert_eq!((bed.records().as_str(), bed.status("job").state()), ("a b", "running"));
}

#[test]
fn a_submission_carries_its_files_and_runs_in_the_folder_that_it_names() {
    let bed = Bed::new();
    bed.write(
        "mine/job.yaml",
        "kind: workflow\nsteps: [{approve: Go on?}, {use: ./roll.yaml}, {use: extra}]",
    );
    bed.write(
        "mine/roll.yaml",
        "kind: rolling-update\nmembers: {file: ../hosts.csv}\neach: [{run: sh script}]",
    );
    bed.write("mine/more.yaml", "kind: workflow\nname: extra\nsteps: [{run: sh script}]");
    let utf16: Vec<u8> = "\u{feff}id\nå\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(bed.path("hosts.csv"), utf16).unwrap();
    bed.write("theirs/script", "act theirs");
    let server = bed.serve("");
    let run =
        |folder: &str| server.remote(&format!("run mine/job.yaml --with mine/more.yaml --dir {folder}"));
    bed.exits(2, &run("nowhere")).says("on the server, nowhere");
    bed.exits(3, &run("theirs"));
    std::fs::remove_dir_all(bed.path("mine")).unwrap();
    bed.ok(&server.remote("approve job"));
    bed.ok(&server.remote("wait job"));
    bed.saw("theirs å, theirs");
}

#[test]
fn followers_ride_out_a_restart_and_show_each_event_once() {
    let bed = Bed::with(GATED);
    let mut server = bed.serve("");
    let running = bed.spawn(&server.remote("run job.yaml --id r --wait"));
    running.await_words("Go on?");
    let following = bed.spawn(&server.remote("history r --follow --json"));
    following.await_words("Go on?");
    server.stop();
    running.await_words("still trying");
    bed.exits(4, &server.remote("list")).says("cannot be reached");
    server.restart();
    bed.ok(&server.remote("approve r"));

    assert_eq!(running.exits(0).stderr.matches("Go on?").count(), 2, "the question and its answer");
    assert_eq!(following.exits(0).json_lines(), bed.ok("history r --json").json_lines());
}

#[test]
fn an_interrupt_leaves_the_run_to_the_server() {
    let bed = Bed::workflow("steps: [{run: act one}, {run: act two}]");
    let server = bed.serve("");
    let running = bed.spawn_until(&server.remote("run job.yaml"), "one");
    running.signal(Signal::INT);
    running.exits(130).says("continues on the server");
    bed.unstall("one");
    bed.await_state("job", "succeeded");
}

#[test]
fn a_typed_store_beats_a_server_from_the_environment() {
    let bed = Bed::with(NAP);
    let server = bed.serve("");
    bed.set_env("ROLLBOOK_SERVER", &server.url);
    bed.ok("run job.yaml --store other");
    assert_eq!(bed.json("list"), json!([]));
    bed.exits(2, &server.remote("--store other list")).says("not both");
    bed.exits(2, "list --server localhost:1").says("takes a URL");
}
