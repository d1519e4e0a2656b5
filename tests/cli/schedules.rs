//! `schedule`, under a server and a clock that the test sets.

use crate::harness::*;

/// In Oslo the clocks go back on 27 October 2030, so 02:30 comes at 00:30 and again at 01:30 UTC.
fn nightly(rules: &str, now: &str) -> Bed {
    let schedule = format!("schedule: {{cron: '30 2 * * *', time_zone: Europe/Oslo, {rules}}}");
    let bed = Bed::workflow(&format!("{schedule}\nsteps: [{{run: 'act patch $ROLLBOOK_RUN'}}]"));
    bed.set_clock(now);
    bed.ok("submit job.yaml").says("job-schedule");
    bed
}

#[track_caller]
fn await_plan(bed: &Bed, due: &str) {
    bed.await_status("job-schedule", &format!("a wait until {due}"), |status| {
        status.is_driven() && status["activity"].as_array().unwrap().iter().any(|timer| timer["until"] == due)
    });
}

/// Moves the clock on while no server runs, as a long outage or a reboot would.
fn restart_at(bed: &Bed, server: &mut Server, time: &str) {
    server.kill();
    bed.set_clock(time);
    server.restart();
}

#[test]
fn a_time_that_the_clocks_repeat_fires_once_across_restarts() {
    let bed = nightly("missed: run", "2030-10-26T23:00:00Z");
    let mut server = bed.serve("");
    await_plan(&bed, "2030-10-27T00:30:00Z");
    restart_at(&bed, &mut server, "2030-10-27T00:29:58Z");
    bed.await_line("patch job-20301027T003000Z");
    for time in ["2030-10-27T00:29:59Z", "2030-10-27T01:29:59Z", "2030-10-27T01:31:00Z"] {
        restart_at(&bed, &mut server, time);
        await_plan(&bed, "2030-10-28T01:30:00Z");
    }
    restart_at(&bed, &mut server, "2030-10-28T01:30:00Z");
    await_plan(&bed, "2030-10-29T01:30:00Z");
    bed.await_state("job-20301028T013000Z", "succeeded");
    bed.saw("patch job-20301027T003000Z, patch job-20301028T013000Z");
    assert_eq!(bed.events("job", "run_created")[0]["by"], "job-schedule");
}

#[test]
fn each_run_of_a_schedule_changes_the_hosts_that_its_file_lists_by_then() {
    let update = "kind: rolling-update, members: {file: hosts.ini, limit: web}, each: [{run: act patch}]";
    for body in [update.to_owned(), format!("kind: workflow, steps: [{{use: {{name: child, {update}}}}}]")] {
        let bed = Bed::with(&format!("{{schedule: '30 2 * * *', {body}}}"));
        bed.write("hosts.ini", "[web]\nkept\nretired\n[db]\nother\n");
        bed.set_clock("2030-01-01T12:00:00Z");
        bed.ok("submit job.yaml");
        let mut server = bed.serve("");
        await_plan(&bed, "2030-01-02T02:30:00Z");
        bed.write("hosts.ini", "[web]\nkept\nadded\n[db]\nother\n");
        restart_at(&bed, &mut server, "2030-01-02T02:30:00Z");
        await_plan(&bed, "2030-01-03T02:30:00Z");
        bed.await_state("job-20300102T023000Z", "succeeded");
        bed.saw("patch kept, patch added");

        bed.ok("rehearse job.yaml").says("kept");

        bed.write("group_vars/web.yml", "ansible_user: deploy\n");
        restart_at(&bed, &mut server, "2030-01-03T02:30:00Z");
        await_plan(&bed, "2030-01-04T02:30:00Z");
        bed.await_status("job-20300103T023000Z", "the refusal", |it| it.mentions("group_vars is new"));
        bed.saw("patch kept, patch added");
        bed.exits(2, "submit job.yaml").says("run: ansible-inventory -i hosts.ini --list");
    }
}

#[test]
fn a_time_that_the_clocks_skip_fires_once_when_they_have_jumped() {
    let bed = nightly("", "2030-03-30T23:00:00Z");
    let mut server = bed.serve("");
    await_plan(&bed, "2030-03-31T01:00:00Z");
    for time in ["2030-03-31T00:59:59Z", "2030-03-31T01:30:00Z"] {
        restart_at(&bed, &mut server, time);
        await_plan(&bed, "2030-04-01T00:30:00Z");
        bed.await_state("job", "succeeded");
    }
    bed.saw("patch job-20300331T010000Z");
}

#[test]
fn times_that_passed_without_a_server_are_skipped_or_run_once() {
    for (rule, ledger) in [("skip", ""), ("run", "patch job-20300104T013000Z")] {
        let bed = nightly(&format!("missed: {rule}"), "2030-01-01T12:00:00Z");
        let mut server = bed.serve("");
        await_plan(&bed, "2030-01-02T01:30:00Z");
        restart_at(&bed, &mut server, "2030-01-04T09:00:00Z");
        await_plan(&bed, "2030-01-05T01:30:00Z");
        until("all but the schedule to end", || {
            server.api().get("runs?unfinished=true").is(200)["runs"][1].is_null()
        });
        bed.saw(ledger);
        bed.ok("history job-schedule").says("missed");
    }
}

#[test]
fn a_time_that_comes_during_an_earlier_run_is_skipped_queued_or_allowed() {
    let (first, second) = ("patch job-20300102T013000Z", "patch job-20300103T013000Z");
    for (rule, event) in [("skip", "skipped"), ("queue", "queued"), ("allow", "")] {
        let bed = nightly(&format!("overlap: {rule}"), "2030-01-01T12:00:00Z");
        let mut server = bed.serve("");
        await_plan(&bed, "2030-01-02T01:30:00Z");
        bed.stall(first);
        restart_at(&bed, &mut server, "2030-01-02T01:30:00Z");
        bed.await_line(first);
        await_plan(&bed, "2030-01-03T01:30:00Z");
        restart_at(&bed, &mut server, "2030-01-03T01:30:00Z");
        if rule == "allow" {
            bed.await_line(second);
            continue;
        }
        let noted = bed.await_event("job-schedule", &format!("schedule_{event}"));
        assert_eq!(noted["unfinished"], "job-20300102T013000Z");
        bed.saw(first);
        restart_at(&bed, &mut server, "2030-01-03T05:00:00Z");
        bed.unstall(first);
        await_plan(&bed, "2030-01-04T01:30:00Z");
        until("the runs to end", || server.api().get("runs?unfinished=true").is(200)["runs"][1].is_null());
        bed.saw(&if rule == "skip" { first.into() } else { format!("{first}, {second}") });
    }
}

#[test]
fn kills_at_any_moment_start_each_time_once() {
    let definition = "schedule: {cron: '* * * * * *', overlap: allow}\nsteps: [{run: 'act $ROLLBOOK_RUN'}]";
    let bed = Bed::workflow(definition);
    bed.ok("submit job.yaml");
    let mut server = bed.serve("");
    for count in 1..=5 {
        until("another run", || bed.ledger().len() >= count);
        server.restart();
    }
    bed.ok("cancel job-schedule");
    until("every run to end", || server.api().get("runs?unfinished=true").is(200)["runs"][0].is_null());
    let mut started: Vec<_> =
        bed.events("job-schedule", "schedule_started").iter().map(|it| text(&it["run"]).to_owned()).collect();
    let mut ledger = bed.ledger().to_vec();
    ledger.sort();
    started.dedup();
    assert_eq!(ledger, started);
}

#[test]
fn a_schedule_is_one_run_that_can_be_changed_paused_and_run_by_hand() {
    let bed = nightly("", "2030-01-01T12:00:00Z");
    assert_eq!(bed.json("plan job.yaml")["times"][0], "2030-01-02T01:30:00Z");
    bed.ok("plan job.yaml").says("Next runs, in Europe/Oslo").says("Wed 2030-01-02 02:30:00 +01:00");
    bed.exits(2, "run job.yaml").says("--once").says("submit");
    bed.exits(2, "submit job.yaml --id other").says("always job-schedule");
    bed.ok("resume --all").says("server");
    bed.ok("run job.yaml --once --id now");
    let mut server = bed.serve("");
    await_plan(&bed, "2030-01-02T01:30:00Z");
    bed.write("job.yaml", "kind: workflow\nschedule: '0 6 * * *'\nsteps: [{run: act other}]");
    bed.ok("submit job.yaml").says("has this definition now");
    let keyed = serde_json::json!({"file": "two.yaml", "files": {"two.yaml": "kind: workflow\nschedule: '@yearly'\nsteps: [{sleep: 1s}]"}});
    assert_eq!(server.api().with("Idempotency-Key", "k1").post("runs", &keyed).is(201)["id"], "two-schedule");
    await_plan(&bed, "2030-01-02T06:00:00Z");

    bed.ok("pause job-schedule");
    restart_at(&bed, &mut server, "2030-01-02T07:00:00Z");
    bed.await_event("job-schedule", "schedule_reached");
    bed.ok("resume job-schedule");
    await_plan(&bed, "2030-01-03T06:00:00Z");
    restart_at(&bed, &mut server, "2030-01-03T06:01:00Z");
    bed.await_line("other");
    bed.saw("patch now, other");
}

#[test]
fn a_schedule_that_could_not_work_is_refused() {
    for (schedule, cause) in [
        ("'61 * * * *'", "not a cron pattern"),
        ("nightly", "not a cron pattern"),
        ("'0 0 30 2 *'", "never comes"),
        ("{cron: '@daily', time_zone: Oslo}", "Europe/Oslo"),
        ("{cron: '@daily', missed: run, grace: 1h}", "`grace` means nothing"),
    ] {
        let bed = Bed::workflow(&format!("schedule: {schedule}\nsteps: [{{run: 'true'}}]"));
        bed.exits(2, "validate job.yaml").says(cause).says("job.yaml:2:");
    }
    let target = "target: {commands: {list: 'true', create: 'true', destroy: 'true'}}";
    let bed = Bed::with(&format!("kind: enrollment-sync\nschedule: '@daily'\nmembers: [a]\n{target}"));
    bed.exits(2, "validate job.yaml").says("never ends");
}

#[test]
fn submitting_warns_of_a_secret_that_the_store_or_the_server_lacks() {
    let bed = Bed::workflow("schedule: '@yearly'\nsecrets: [TOKEN]\nsteps: [{run: act one}]");
    bed.ok("submit job.yaml").says("warning: here, the secret TOKEN");
    let server = bed.serve("");
    bed.set_env("TOKEN", "only-the-client-has-it");
    bed.ok(&server.remote("submit job.yaml")).says("warning: on the server, the secret TOKEN");
    bed.ok("submit job.yaml").omits("warning");
}

#[test]
fn a_schedule_without_a_server_says_to_start_one() {
    let bed = nightly("missed: run", "2030-10-26T23:00:00Z");
    assert_eq!(bed.status("job-schedule").waits()[0]["fix"], "rollbook serve");
}
