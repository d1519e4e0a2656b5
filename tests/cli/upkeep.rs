//! `store prune` and `store check`, and what a damaged or full disk does to a user.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::json;

use crate::harness::*;

const SEGMENT: &str = "store/log/00000001.log";

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let content = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => fs::read(&path).map(|bytes| (path, bytes)).into_iter().collect(),
    };
    paths.flat_map(content).collect()
}

fn log_bytes(bed: &Bed) -> usize {
    files(&bed.path("store/log")).values().map(Vec::len).sum()
}

/// Flips a byte where the log first has these words.
fn damage(bed: &Bed, words: &str) {
    let mut log = fs::read(bed.path(SEGMENT)).unwrap();
    let at = log.windows(words.len()).position(|bytes| bytes == words.as_bytes()).unwrap();
    log[at] ^= 1;
    fs::write(bed.path(SEGMENT), log).unwrap();
}

fn use_salvage(bed: &Bed) {
    bed.set_env("ROLLBOOK_STORE", bed.path("new").to_str().unwrap());
}

#[test]
fn a_prune_gives_space_back_beside_a_live_run_and_no_pruned_id_starts_again() {
    let bed = Bed::workflow("steps: [{run: 'act work; seq 30000'}]");
    bed.write("live.yaml", "kind: workflow\nsteps: [{run: act first}, {run: act second}]");
    bed.ok("run job.yaml --id old");
    let live = bed.spawn_until("run live.yaml", "first");
    let before = log_bytes(&bed);

    bed.ok("store prune").says("Pruned 0 runs").says("1 run that ended within 30d");
    assert_eq!(bed.json("store prune --older-than 0s --dry-run")["pruned"], json!(["old"]));
    assert_eq!(log_bytes(&bed), before);
    bed.ok("store prune --older-than 0s").says("Pruned 1 run.");
    assert!(log_bytes(&bed) < before / 10);
    bed.ok("store check").says("sound");

    bed.unstall("first");
    live.exits(0);
    for command in ["run job.yaml --id old", "submit job.yaml --id old", "status old", "resume old"] {
        bed.exits(2, command).says("run old has ended and was pruned");
    }
    assert_eq!(column(&bed.json("list --all"), "name"), ["live"]);
    bed.saw("work, first, second");
}

#[test]
fn a_run_with_a_hold_in_force_is_kept_until_that_is_released() {
    let bed = Bed::workflow("steps: [{run: act mute, release: act unmute}]");
    bed.spoil("unmute");
    bed.exits(5, "run job.yaml --id held");
    bed.ok("store prune --older-than 0s").says("Pruned 0 runs").says("rollbook release held");
    bed.ok("release held --forget");
    assert_eq!(bed.json("store prune --older-than 0s")["pruned"], json!(["held"]));
}

#[test]
fn a_sync_still_owns_its_entries_once_its_run_is_pruned() {
    let bed = Bed::enrolled("a b c d", json!({}));
    bed.touch("dns/foreign");
    assert_eq!(bed.json("store prune --older-than 0s")["pruned"], json!(["job-sync"]));
    bed.source("a b c");
    for _ in 0..2 {
        assert_eq!(bed.json("run job.yaml --once")["id"], "job-sync-2");
    }
    assert_eq!(bed.records(), "a b c foreign");
}

#[test]
fn a_prune_removes_what_its_runs_left_in_the_spool_and_nothing_else() {
    let bed = Bed::workflow("steps: [{run: act work}]");
    let entries =
        || files(&bed.path("store/spool")).into_iter().filter(|(path, _)| path.extension().is_none());
    bed.spawn_until("run job.yaml --id old", "work").kill();
    bed.unstall("work");
    bed.await_no_process();
    let (leftover, result) = entries().next().unwrap();
    bed.ok("resume old");
    // As if its engine had been killed between a commit and the tidying that follows it.
    fs::write(&leftover, result).unwrap();
    bed.clear_ledger();
    bed.spawn_until("run job.yaml --id live", "work").kill();

    bed.ok("store prune --older-than 0s");
    assert!(!leftover.exists());
    bed.unstall("work");
    bed.ok("resume live");
    bed.saw("work");
}

#[test]
fn a_server_prunes_what_is_older_than_its_retention() {
    let bed = Bed::workflow("steps: [{run: act work}]");
    bed.write("gate.yaml", "kind: workflow\nsteps: [{approve: Go on?}]");
    bed.exits(3, "run gate.yaml");
    let _server = bed.spawn("serve --listen 127.0.0.1:0 --retain 1s");
    bed.ok("submit job.yaml");
    until("the run to be pruned", || column(&bed.json("list --all"), "name") == ["gate"]);
    bed.saw("work");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_is_pruned_and_a_gap_in_a_history_is_found() {
    let (bed, database) = (Bed::workflow("steps: [{run: act work}]"), Database::start(""));
    bed.set_env("ROLLBOOK_STORE", &database.url(""));
    bed.ok("run job.yaml --id old");
    assert_eq!(bed.json("store prune --older-than 0s")["pruned"], json!(["old"]));
    bed.exits(2, "run job.yaml --id old").says("pruned");
    bed.ok("run job.yaml --id new");
    assert_eq!(bed.json("store check")["runs"], 1);
    bed.exits(2, "store check --salvage copy");

    database.sql("DELETE FROM rollbook.records WHERE seq = 3");
    assert_eq!(column(&bed.exits(4, "store check --json").json()["unreadable"], "run"), ["new"]);
}

#[test]
fn a_check_rebuilds_a_damaged_index_and_mends_a_seal() {
    let bed = Bed::workflow("steps: [{run: act work}]");
    bed.ok("run job.yaml");
    let (history, sound) = (bed.ok("history job").stdout, bed.json("store check"));
    assert_eq!((&sound["ok"], &sound["runs"]), (&json!(true), &json!(1)));

    bed.write("store/index/conf", "not what sled wrote there");
    bed.ok("store check").says("was rebuilt").omits("panicked");
    damage(&bed, "RBok");
    bed.exits(4, "store check").says("00000001.log at offset").says("The damage is repaired");
    assert_eq!(bed.json("store check"), sound);
    assert_eq!(bed.ok("history job").stdout, history);
}

/// The roll `cut` has patched a and b and waits on c, and the record of b's patch is damaged.
/// The run `whole`, which came before it, waits at a gate.
fn damaged_roll() -> Bed {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b, c]
        each:
          - {name: drain, run: act drain, release: act enable}
          - {name: patch, run: 'act patch && echo "patched-$MEMBER_ID"', on_unknown: repeat}
        "#,
    );
    bed.write("gate.yaml", "kind: workflow\nsteps: [{approve: Go on?}, {run: act after}]");
    bed.exits(3, "run gate.yaml --id whole");
    bed.spoil("patch c");
    bed.exits(3, "run job.yaml --id cut");
    bed.mend("patch c");
    bed.await_no_process();
    bed.clear_ledger();
    damage(&bed, "patched-b");
    bed
}

#[test]
fn a_salvage_keeps_the_original_and_a_run_that_lost_events_repeats_nothing() {
    let bed = damaged_roll();
    let original = files(&bed.path("store"));
    bed.exits(4, "store check").says("00000001.log at offset").says("run cut lost events").says("--salvage");
    let found = bed.exits(4, "store check --json").json();
    assert_eq!((&found["ok"], column(&found["losses"], "run")), (&json!(false), vec!["cut"]));
    bed.exits(2, "store check --salvage store/new").says("inside the store");
    bed.exits(2, "store check --salvage output").says("new or empty folder");
    bed.ok("store check --salvage new")
        .says("run cut lost events")
        .says("its hold drain on b may be in force");
    assert!(files(&bed.path("store")) == original);

    use_salvage(&bed);
    bed.ok("store check");
    bed.ok("approve whole");
    bed.exits(3, "resume --all");
    bed.exits(3, "run job.yaml --id cut");
    for command in ["retry cut", "skip cut --member b", "release cut --all", "rollback cut --yes"] {
        bed.exits(2, command).says("damaged store");
    }
    bed.saw("after");

    let status = bed.status("cut");
    assert_eq!((status.state(), &*status.holds()), ("waiting", "drain b"));
    bed.ok("plan job.yaml").says("locked by run cut");
    bed.follow_fix(status.waits_for("lost events"));
    bed.exits(1, "resume cut");
    bed.saw("after");
    bed.ok("run job.yaml --only c");
    bed.saw("after, drain c, patch c, enable c");
}

#[test]
fn without_the_index_every_run_that_may_have_lost_its_tail_is_set_aside() {
    let bed = damaged_roll();
    fs::remove_dir_all(bed.path("store/index")).unwrap();
    bed.exits(4, "list").says("00000001.log at offset").says("rollbook store check");
    bed.ok("store check --salvage new").says("run whole may have lost events");
    use_salvage(&bed);
    bed.exits(2, "approve whole");
    bed.exits(3, "resume --all");
    bed.saw("");
}

#[test]
fn a_run_that_had_ended_stays_so_and_one_with_nothing_left_keeps_its_id() {
    let bed = Bed::workflow("params: {word: null}\nsteps: [{run: 'act work; echo \"said-$PARAM_WORD\"'}]");
    bed.ok("run job.yaml --id cut --set word=cut");
    bed.ok("run job.yaml --id gone --set word=vanishes");
    bed.await_no_process();
    damage(&bed, "said-cut");
    damage(&bed, "vanishes");
    bed.ok("store check --salvage new").says("run cut had ended (succeeded)").says("run gone lost all");
    use_salvage(&bed);
    bed.ok("run job.yaml --id cut --set word=cut");
    bed.exits(2, "run job.yaml --id gone --set word=vanishes");
    bed.saw("work, work");
}

#[test]
fn a_withdrawal_that_is_set_aside_lasts_until_a_cancel_and_a_sync_starts_afresh() {
    let bed = Bed::enrolled("a b", json!({}));
    let each = "[{withdraw: job}, {run: 'echo patched-$MEMBER_ID'}, {approve: Go on?}]";
    bed.write("roll.yaml", &format!("kind: rolling-update\nmembers: [a]\neach: {each}"));
    bed.exits(3, "run roll.yaml");
    bed.source("a b c newcomer");
    bed.ok("run job.yaml --once");
    bed.await_no_process();
    damage(&bed, "patched-a");
    damage(&bed, "newcomer");
    assert_eq!(bed.json("store check --salvage new")["losses"].as_array().unwrap().len(), 2);

    use_salvage(&bed);
    bed.clear_ledger();
    bed.ok("run job.yaml --once");
    bed.saw("");
    bed.ok("cancel roll");
    bed.ok("run job.yaml --once");
    bed.saw("add a");
}

#[test]
fn a_store_in_use_is_not_salvaged() {
    let bed = Bed::workflow("steps: [{run: act work}]");
    let _engine = bed.spawn_until("run job.yaml", "work");
    bed.exits(4, "store check --salvage new").says("is in use");
    assert!(!bed.path("new/manifest").exists());
}

#[test]
fn a_disk_that_takes_no_write_can_be_read_and_works_again_later() {
    let bed = Bed::workflow("steps: [{run: act work}]");
    bed.ok("run job.yaml --id first");
    let cramped = |arguments: &str| {
        let (program, mut shell) = (bed.command(arguments), Command::new("sh"));
        shell.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$@""#, "sh"]).arg(program.get_program());
        shell.args(program.get_args()).envs(program.get_envs().map(|(name, value)| (name, value.unwrap())));
        let output = shell.current_dir(bed.path("")).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code(), Said { stdout, stderr })
    };
    let (code, said) = cramped("status first");
    assert_eq!(code, Some(0), "{said}");
    said.says("succeeded").omits("panicked");
    let (code, said) = cramped("run job.yaml --id second");
    assert_eq!(code, Some(4), "{said}");
    said.says("cannot write").says("00000001.log");
    bed.saw("work");

    bed.ok("run job.yaml --id second");
    bed.ok("store check");
    bed.saw("work, work");
}
