//! Unfinished runs in stores that earlier versions wrote. Kinds that need a server have theirs beside their other tests.

use serde_json::json;

use crate::harness::*;

fn bed(_: usize) -> Box<Bed> {
    Bed::new().into()
}

#[test]
fn a_recorded_workflow_goes_on_from_its_gate_and_rolls_back() {
    let definition = r#"
        kind: workflow
        params: {version: 7}
        notify: {run: act notified, on: ends}
        steps:
          mute: {run: act mute, release: act unmute}
          build: {needs: mute, run: 'act build; echo "v$PARAM_VERSION"', undo: act unbuild}
          gate: {needs: build, approve: Go on?}
          child:
            needs: gate
            params: {tag: "{{ steps.build.stdout }}"}
            use: {kind: workflow, params: {tag: null}, steps: [{run: act ship $PARAM_TAG}]}
        "#;
    from_recorded(
        "workflow",
        &[],
        bed,
        |bed| {
            bed.write("job.yaml", definition);
            bed.exits(3, "run job.yaml --id release");
        },
        |bed| {
            assert_eq!(bed.status("release").holds(), "mute");
            bed.ok("approve release");
            bed.ok("resume release --dir .");
            bed.saw("ship v7, unmute, notified");
            bed.ok("rollback release --yes");
            bed.exits(1, "resume release");
            assert_eq!(bed.ledger().count("unbuild"), 1);
        },
    );
}

#[test]
fn a_recorded_rolling_update_keeps_its_lock_and_asks_about_the_step_that_lost_power() {
    from_recorded(
        "rolling-update",
        &[],
        bed,
        |bed| {
            bed.write_roll("job.yaml", "members: [a, b, c]");
            let engine = bed.spawn_until("run job.yaml --id patch", "patch b");
            bed.kill_everything();
            drop(engine);
        },
        |bed| {
            bed.write_roll("job.yaml", "members: [a]");
            assert!(bed.json("plan job.yaml")["blockers"].to_string().contains("locked by run patch"));
            // Its member counts before any process has taken the run up again.
            bed.exits(3, "permit acquire b").says("run patch has b out");
            bed.exits(3, "permit acquire c").says("the budget of run patch");
            assert!(bed.read("store/manifest").starts_with("rollbook store format 2\n"));
            bed.exits(3, "resume patch --dir .");
            bed.saw("");
            bed.ok("retry patch");
            bed.ok("resume patch");
            bed.saw("patch b, enable b, drain c, patch c, enable c");
        },
    );
}

#[test]
fn a_recorded_group_finds_the_instance_that_it_was_creating() {
    from_recorded(
        "group",
        &["cloud", "ids"],
        bed,
        |bed| {
            bed.write("job.yaml", &group(json!({})));
            bed.ok("run job.yaml --id first");
            let engine = bed.spawn_until("run job.yaml --id second --set image=v2", "create i05");
            bed.kill_everything();
            drop(engine);
        },
        |bed| {
            bed.ok("resume second --dir .");
            assert_eq!((bed.instances(), bed.images()), ("i04 i05 i06".into(), "v2 v2 v2".into()));
        },
    );
}

#[test]
fn a_recorded_sync_still_owns_its_entries() {
    from_recorded(
        "enrollment-sync",
        &["dns"],
        bed,
        |bed| {
            bed.write("job.yaml", &sync(json!({})));
            bed.source("a b");
            let engine = bed.spawn("run job.yaml");
            bed.await_records("a b");
            bed.assert_quiet("job", "dns");
            engine.kill();
        },
        |bed| {
            bed.touch("dns/foreign");
            bed.source("b c");
            let _engine = bed.spawn("resume job --dir .");
            bed.await_records("b c foreign");
        },
    );
}

#[test]
fn a_recorded_infrakit_group_goes_on_supervising() {
    let properties =
        json!({"Allocation": {"Size": 2}, "Instance": {"Plugin": "cloud"}, "Flavor": {"Plugin": "vanilla"}});
    let mut provider = cloud();
    (provider["kind"], provider["name"]) = ("provider".into(), "cloud".into());
    from_recorded(
        "infrakit-group",
        &["cloud", "ids"],
        bed,
        |bed| {
            bed.write("job.json", &json!({"ID": "cattle", "Properties": properties}).to_string());
            bed.write("provider.json", &provider.to_string());
            let engine = bed.spawn("run job.json --with provider.json");
            bed.await_status("cattle", "two instances", |status| status["progress"]["done"] == 2);
            engine.kill();
        },
        |bed| {
            bed.remove("cloud/i01");
            let _engine = bed.spawn("resume cattle --dir .");
            until("a replacement", || bed.instances() == "i02 i03");
        },
    );
}

#[test]
fn a_recorded_schedule_fires_at_the_time_that_it_had_planned() {
    from_recorded(
        "schedule",
        &[],
        bed,
        |bed| {
            bed.write("job.yaml", "kind: workflow\nschedule: '0 3 * * *'\nsteps: [{run: act $ROLLBOOK_RUN}]");
            bed.set_clock("2030-01-01T12:00:00Z");
            bed.ok("submit job.yaml");
            let _server = bed.serve("");
            bed.await_event("job-schedule", "schedule_planned");
        },
        |bed| {
            bed.set_clock("2030-01-02T03:00:00Z");
            bed.ok("resume job-schedule --dir .");
            let _server = bed.serve("");
            bed.await_line("job-20300102T030000Z");
        },
    );
}

#[test]
fn a_recorded_budget_permit_and_freeze_are_still_in_force() {
    from_recorded(
        "permits",
        &[],
        bed,
        |bed| {
            bed.write("db.yaml", "kind: budget\nname: db\nmembers: [a, b, c, d]\nmax_unavailable: 2");
            bed.ok("submit db.yaml");
            bed.write_roll("job.yaml", "members: [a, b]\non_failure: fail");
            bed.spoil("patch a");
            bed.exits(1, "run job.yaml --id failed");
            bed.ok("permit acquire d");
            bed.ok("freeze");
            bed.exits(3, "run job.yaml --id held");
        },
        |bed| {
            bed.exits(3, "resume held --dir .").says("frozen");
            bed.ok("unfreeze");
            bed.exits(3, "permit acquire c").says("budget db has no room");
            bed.ok("permit release d");
            bed.exits(1, "resume failed --dir .");
            bed.ok("resume held");
            bed.saw("drain a, patch a, enable a, enable a, drain b, patch b, enable b");
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_of_the_first_schema_is_upgraded_and_its_run_is_counted() {
    let (database, bed) = (Database::start(""), Bed::new());
    let mut copy =
        bed.program("cp", &format!("-R '{CHECKOUT}/tests/stores/format-1/rolling-update/store' ."));
    assert!(copy.status().unwrap().success());
    bed.write("export", &bed.ok("store export").stdout);
    bed.set_env("ROLLBOOK_STORE", &database.url(""));
    crate::transfers::import(&bed, "export").exits(0);
    // This takes back the later migrations.
    database.sql(
        "ALTER TABLE rollbook.runs DROP COLUMN trimmed CASCADE;
        CREATE VIEW rollbook.catalogue AS SELECT r.*, p.name AS driver
            FROM rollbook.runs r LEFT JOIN rollbook.processes p ON p.id = r.owner AND rollbook.is_live(p);
        UPDATE rollbook.store SET version = 1",
    );

    bed.exits(3, "permit acquire b").says("run patch has b out");
    assert_eq!(database.sql("SELECT version FROM rollbook.store"), "3");
    bed.exits(3, "resume patch --dir .");
    bed.ok("retry patch");
    bed.ok("resume patch");
    bed.saw("patch b, enable b, drain c, patch c, enable c");
}
