//! `store export` and `store import`.

use std::fs::File;

use crate::harness::*;

/// Imports a file of the bed into the store that the bed has now.
pub fn import(bed: &Bed, file: &str) -> Process {
    let mut command = bed.command("store import");
    command.stdin(File::open(bed.path(file)).unwrap());
    Process::start(bed, command)
}

/// Kills a rollout while a command runs, moves it to this store by a pipe, and finishes it there.
fn finish_elsewhere(store: &str) {
    let bed = Bed::roll("members: [a, b, c]");
    bed.spawn_until("run job.yaml --id roll", "patch b").kill();
    let history = bed.ok("history roll --json").stdout;

    let mut export = bed.command("store export").stdout(std::process::Stdio::piped()).spawn().unwrap();
    bed.set_env("ROLLBOOK_STORE", store);
    let mut import = bed.command("store import");
    import.stdin(export.stdout.take().unwrap());
    Process::start(&bed, import).exits(0).says("Imported 1 run (1 unfinished)");
    assert!(export.wait().unwrap().success());

    assert!(bed.ok("history roll --json").stdout.starts_with(&history));
    assert_eq!(bed.status("roll").holds(), "drain b");
    bed.ok("plan job.yaml").says("locked by run roll");
    let resumed = bed.spawn("resume roll");
    bed.await_state("roll", "running");
    bed.unstall("patch b");
    resumed.exits(0);
    bed.saw("drain a, patch a, enable a, drain b, patch b, enable b, drain c, patch c, enable c");
}

#[test]
fn an_interrupted_rollout_finishes_in_another_folder() {
    finish_elsewhere("second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_interrupted_rollout_finishes_in_postgres() {
    finish_elsewhere(&Database::start("").url(""));
}

#[test]
fn an_import_takes_only_a_whole_export_and_only_into_an_empty_store() {
    let bed = Bed::workflow("steps: [{run: act one}]");
    bed.exits(4, "store export").says("there is no store");
    bed.ok("run job.yaml --id first");
    let export = bed.ok("store export").stdout;
    bed.write("whole", &export);
    bed.write("cut", &export[..export.len() / 2]);
    bed.write("changed", &export.replace("\"first\"", "\"other\""));
    import(&bed, "whole").exits(2).says("not empty");

    bed.set_env("ROLLBOOK_STORE", "second");
    import(&bed, "cut").exits(2).says("cut short");
    import(&bed, "changed").exits(2).says("checksum");
    import(&bed, "job.yaml").exits(2).says("line 1");
    assert_eq!(bed.json("list"), serde_json::json!([]));
    import(&bed, "whole").exits(0);
    import(&bed, "whole").exits(0).says("left as it is");
    bed.ok("run job.yaml --id first");
    bed.saw("one");
}

#[test]
fn an_export_that_nobody_reads_to_the_end_fails() {
    let bed = Bed::workflow("steps: [{run: act one}]");
    bed.ok("run job.yaml");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(bed.command("store export").stdout(writer).output().unwrap().status.code(), Some(1));
}

#[test]
fn a_server_does_not_repeat_what_a_run_did_after_its_backup() {
    let bed = Bed::roll("members: [a, b]");
    let run = bed.spawn_until("run job.yaml --id roll", "drain a");
    bed.write("backup", &bed.ok("store export").stdout);
    bed.unstall("drain a");
    run.exits(0);
    bed.clear_ledger();

    bed.set_env("ROLLBOOK_STORE", "restored");
    import(&bed, "backup").exits(0).says("are paused");
    bed.ok("list").says("paused").says("it was imported");
    let _server = bed.serve("");
    bed.await_event("roll", "step_unknown");
    assert_eq!(
        bed.await_status("roll", "no work", |status| status["activity"][0].is_null()).state(),
        "paused"
    );
    bed.saw("");
    bed.exits(3, "resume roll").says("rollbook retry roll");
    bed.saw("");
}
