//! A prune drops the old events of a sync or a schedule, and the run goes on.

use serde_json::json;

use crate::harness::*;

const SYNC: &str = "job-sync";

/// Adds and removes members until the running sync has recorded this many checkpoints. It ends with `a` alone.
fn churn(bed: &Bed, checkpoints: usize) {
    let many = (10..50).fold("a".to_owned(), |ids, number| format!("{ids} m{number}"));
    while bed.events(SYNC, "run_checkpoint").len() < checkpoints {
        for members in [&*many, "a"] {
            bed.source(members);
            bed.await_records(members);
        }
    }
    bed.assert_quiet(SYNC, "dns");
    bed.clear_ledger();
}

fn sync_bed() -> Bed {
    let changes =
        json!({"params": {"zone": "eu"}, "brakes": {"max_removals": 100_000}, "target": {"settle": "1ms"}});
    let bed = Bed::with(&sync(changes));
    bed.source("a");
    bed
}

fn first_event(bed: &Bed, run: &str) -> u64 {
    bed.ok(&format!("history {run} --json")).json_lines()[0]["seq"].as_u64().unwrap()
}

fn prune_a_running_sync(bed: &Bed) {
    let running = bed.spawn(&format!("run job.yaml --id {SYNC}"));
    bed.await_records("a");
    churn(bed, 1);
    assert_eq!(bed.json("store prune")["trimmed"], json!([]));
    let would = bed.json("store prune --older-than 0s --dry-run")["trimmed"].clone();
    assert_eq!(first_event(bed, SYNC), 1);

    assert_eq!(bed.json("store prune --older-than 0s")["trimmed"], would);
    let dropped = would[0]["events"].as_u64().unwrap();
    assert!(dropped >= 1000);
    assert_eq!((first_event(bed, SYNC), &bed.status(SYNC)["trimmed"]), (dropped + 1, &json!(dropped)));
    bed.exits(2, &format!("status {SYNC} --at 5")).says(&format!("has events {} to", dropped + 1));
    bed.ok(&format!("status {SYNC} --at {}", dropped + 1));
    let report = bed.ok(&format!("report {SYNC}"));
    report.says(&format!("events 1 to {dropped}")).says("Submitted by").says("zone=eu");
    bed.ok("store check");

    bed.source("a b");
    bed.await_records("a b");
    bed.assert_quiet(SYNC, "dns");
    running.kill();
}

/// It removes the entry that it made before the checkpoint, and not one that somebody else made.
fn assert_resumes_with_what_it_owns(bed: &Bed) {
    bed.touch("dns/foreign");
    bed.source("b c");
    let _resumed = bed.spawn(&format!("resume {SYNC}"));
    bed.await_records("b c foreign");
    bed.assert_quiet(SYNC, "dns");
    bed.saw("add b, add c, remove a");
}

#[test]
fn a_pruned_sync_goes_on_and_resumes_from_an_export() {
    let bed = sync_bed();
    prune_a_running_sync(&bed);
    let (history, export) = (bed.ok(&format!("history {SYNC} --json")).stdout, bed.ok("store export").stdout);
    bed.write("export", &export);
    bed.set_env("ROLLBOOK_STORE", bed.path("restored").to_str().unwrap());
    let mut import = bed.command("store import");
    import.stdin(std::fs::File::open(bed.path("export")).unwrap());
    Process::start(&bed, import).exits(0);
    assert!(bed.ok(&format!("history {SYNC} --json")).stdout.starts_with(&history));
    assert_resumes_with_what_it_owns(&bed);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pruned_sync_goes_on_with_postgresql() {
    let (database, bed) = (Database::start(""), sync_bed());
    bed.set_env("ROLLBOOK_STORE", &database.url("lease_seconds=2"));
    prune_a_running_sync(&bed);
    assert_resumes_with_what_it_owns(&bed);
}

#[test]
fn a_server_with_retain_drops_old_events_and_its_stream_begins_at_the_oldest_that_is_kept() {
    let bed = sync_bed();
    bed.ok(&format!("submit job.yaml --id {SYNC}"));
    let mut server = bed.serve("");
    churn(&bed, 1);
    server.stop();
    let server = bed.serve("--retain 1s");
    let status = bed.await_status(SYNC, "dropped events", |status| status["trimmed"].is_u64());
    let (seq, event) = server.api().events(&format!("runs/{SYNC}/events")).next().unwrap();
    assert_eq!((json!(seq - 1), text(&event["type"])), (status["trimmed"].clone(), "run_checkpoint"));
    bed.source("a b");
    bed.await_records("a b");
}

#[test]
fn a_pruned_schedule_neither_repeats_nor_misses_a_time() {
    let bed = Bed::workflow(
        "schedule: {cron: '0 3 * * *', time_zone: UTC, missed: run}\nsteps: [{run: 'act $ROLLBOOK_RUN'}]",
    );
    bed.set_clock("2030-05-01T02:00:00Z");
    bed.ok("submit job.yaml");
    let mut server = bed.serve("");
    for action in ["pause", "resume"].repeat(500) {
        server.api().post(&format!("runs/job-schedule/{action}"), &json!({})).is(200);
    }
    let mut restart_at = |time: &str, pruned: bool| {
        server.kill();
        bed.set_clock(time);
        if pruned {
            bed.ok("store prune --older-than 1h").says("oldest events of job-schedule");
        }
        server.restart();
    };
    restart_at("2030-05-01T03:00:00Z", false);
    bed.await_state("job-20300501T030000Z", "succeeded");
    bed.await_event("job-schedule", "run_checkpoint");
    restart_at("2030-05-02T03:30:00Z", true);
    bed.await_state("job-20300502T030000Z", "succeeded");
    bed.saw("job-20300501T030000Z, job-20300502T030000Z");
}
