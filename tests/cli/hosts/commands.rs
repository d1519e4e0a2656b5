//! `exec`, `rerun`, `report`, `logs` and `init`, and what the terminal shows of running steps.

use crate::harness::*;

#[test]
#[ignore = "needs sshd"]
fn exec_asks_every_host_and_shows_like_answers_together() {
    let (bed, (_socket, closed)) = (Bed::new(), closed_port());
    let _sshd = Sshd::start(&bed);
    bed.write("hosts", &format!("[web]\na\nb ansible_port={closed}\nc\nd\n[db]\ne"));
    let exec = "exec --hosts hosts --ssh-config ssh_config";
    let said = bed.exits(5, &format!("{exec} --limit web -- 'test $MEMBER_ID = d && echo new || echo old'"));
    assert!(said.stdout.starts_with("a, c (2)\n  old\nd\n  new\nb: failed: ssh: connect to host"), "{said}");
    bed.spoil("ask c");
    bed.exits(5, &format!("{exec} --limit a,c -- 'act ask >/dev/null; echo 6.1'"));
    bed.mend("ask c");
    assert_eq!(bed.ok("rerun exec --failed").stdout, "c\n  6.1\n");
    assert_eq!([bed.ledger().acts("a"), bed.ledger().acts("c")], ["ask", "ask ask"]);
    assert_eq!(bed.ok("list").stdout.matches("`act ask >/dev/null; echo 6.1`").count(), 2);
    bed.ok("status exec").says("`act ask >/dev/null; echo 6.1`");
    bed.remove("ledger");
    let answers =
        bed.ok(&format!("--json {exec} --limit db --sudo -- printf '%s|' 'a  b' '$AS_USER'")).json();
    assert_eq!(answers["answers"][0]["stdout"], "a  b|$AS_USER|");
    bed.ok(&format!("{exec} --limit db --sudo -- 'echo $AS_USER'")).says("e\n  root");
    assert_eq!(bed.json("members --out"), serde_json::json!([]));

    bed.spoil("restart y");
    bed.exits(3, "exec --members x,y,z --rolling --ssh-config ssh_config -- act restart").says("z: not run");
    bed.saw("restart x, restart y");
    assert_eq!(column(&bed.json("members --out"), "id"), ["y"]);
}

#[test]
#[ignore = "needs sshd"]
fn an_exec_that_is_run_again_with_wait_stays_for_a_person() {
    let bed = Bed::new();
    let _sshd = Sshd::start(&bed);
    bed.ok("exec --members x --rolling --ssh-config ssh_config -- act restart");
    bed.spoil("restart x");
    let again = bed.spawn("rerun exec --id again --wait");
    bed.await_state("again", "waiting");
    bed.mend("restart x");
    bed.ok("retry again");
    again.exits(0);
    bed.saw("restart x, restart x, restart x");
}

#[test]
fn rerun_takes_only_what_is_left_with_the_stored_definition_here_or_on_a_server() {
    let bed = Bed::with(
        "
        kind: rolling-update
        params: {version: null}
        members: [a, b, c, d]
        on_failure: fail
        only_if: {run: 'test ! -e $MEMBER_ID.done'}
        each: [{run: 'touch $MEMBER_ID.done; act patch-$PARAM_VERSION'}]
        ",
    );
    bed.spoil("patch-2 b");
    bed.exits(1, "run job.yaml --set version=2 --exclude d --id first");
    bed.exits(2, "run job.yaml --set version=3 --exclude d --id first").says("in which version is `2`");
    bed.mend("patch-2 b");
    bed.remove("job.yaml");
    let server = bed.serve("");
    // b looks done to `only_if`, and is not.
    bed.exits(2, "retry first").says("rollbook rerun first --failed");
    bed.ok(&server.remote("rerun first --failed --id second"));
    bed.saw("patch-2 a, patch-2 b, patch-2 b, patch-2 c");
    bed.exits(2, "rerun second --failed").says("every member of run second has succeeded");
    bed.exits(2, "rerun first --failed").says("there or in a later run");
    bed.remove("a.done");
    bed.ok("rerun first").says("1 succeeded, 2 unchanged").says("uses the definition as first stored it");
}

#[test]
fn a_report_ends_a_tolerated_failure_when_it_happened() {
    let bed = Bed::roll("members: [a, b]\nbudget: {max_unavailable: 2, max_failures: 1}");
    bed.spoil("patch a");
    let engine = bed.spawn_until("run job.yaml --id job", "patch b");
    engine.await_words("within max_failures");
    bed.unstall("patch b");
    engine.exits(5);
    assert_eq!(bed.json("report job")["members"][0]["ended"], bed.events("job", "member_failed")[0]["time"]);
}

#[test]
fn the_hold_of_a_failed_member_comes_with_a_word_of_caution() {
    let bed = Bed::roll("members: [a]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml --id job").says("back as it is").says("rollbook rollback job --plan");
    bed.ok("rollback job --plan");
}

#[test]
fn a_report_gives_no_start_to_a_member_that_was_only_prepared() {
    let bed =
        Bed::with("kind: rolling-update\nmembers: [a, b]\nprepare: [{run: 'true'}]\neach: [{run: 'false'}]");
    bed.exits(3, "run job.yaml");
    let members = &bed.json("report job")["members"];
    assert!(members[0]["started"].is_string() && members[1]["started"].is_null(), "{members}");
}

#[test]
fn a_report_names_the_members_that_were_left_out() {
    let bed = Bed::roll("members: [a, b, c]");
    bed.ok("run job.yaml --only a,b --exclude b --id job");
    bed.ok("report job").says("- Limited to: a, b\n- Excluded: b\n");
}

#[test]
fn a_report_has_the_commands_of_conditions_and_gates() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: [a]\nonly_if: {run: echo due}\neach: [{run: 'true'}]\nhealth: {run: echo well}",
    );
    bed.ok("run job.yaml");
    bed.ok("report job").says("if: echo due |").says("| check: echo well |");
}

#[test]
fn a_run_that_has_not_ended_is_not_run_again() {
    let bed = Bed::roll("members: [a, b]");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml --id job");
    bed.exits(2, "rerun job").says("could change its members twice").says("`rollbook cancel job` ends it");
    bed.ok("cancel job");
    bed.exits(2, "rerun job").says("`rollbook resume job` finishes that");
    bed.exits(1, "resume job");
    bed.mend("patch b");
    bed.ok("rerun job --failed");
}

#[test]
fn a_report_has_who_what_when_and_keeps_a_members_text_as_text() {
    let bed = Bed::roll("members: [a, '=1+1', '<b>|*x*']\nbudget: {canary: 1, approve_after_canary: true}");
    bed.exits(3, "run job.yaml --id march --reason CHG-7");
    bed.ok("approve march --reason 'looks fine'");
    bed.ok("resume march");
    let report = bed.ok("report march");
    report.says("- Submitted by: tester").says("- Reason: CHG-7").says("- Parameters: version=2");
    report.says("- Members: 3 succeeded").says("| drain | run: act drain |");
    report.says("| canary approved | looks fine |").says(r"| \<b\>\|\*x\* | succeeded | 20");
    let table = bed.ok("report march --format csv").stdout;
    let rows = Vec::from_iter(csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap));
    assert_eq!(Vec::from_iter(rows.iter().map(|row| &row[0])), ["a", "'=1+1", "<b>|*x*"]);
    assert!(
        rows.iter().all(|row| row[4].parse::<f64>().is_ok() && row[8].contains("canary approved")),
        "{table}"
    );
}

#[test]
fn logs_follows_running_output_and_without_a_step_shows_what_failed() {
    let bed = Bed::workflow(
        "steps: [{run: echo fine}, {name: patch, run: 'echo one; act patch; echo two; exit 4'}]",
    );
    let engine = bed.spawn_until("run job.yaml", "patch");
    let follower = bed.spawn("logs -f job");
    follower.await_words("one");
    bed.unstall("patch");
    engine.exits(3);
    assert_eq!(
        follower.exits(0).stdout,
        "==> patch: under way <==\none\n==> patch: failed: exit status 4 <==\ntwo\n"
    );
    assert_eq!(bed.ok("logs job").stdout, "==> patch: failed: exit status 4 <==\none\ntwo\n");
}

#[test]
fn the_terminal_shows_a_steps_time_and_last_line_and_why_a_gate_fails() {
    for is_remote in [false, true] {
        let bed = Bed::with(
            "
            kind: rolling-update
            members: [a]
            each: [{name: patch, run: 'echo Unpacking libc; act patch'}]
            health: {run: 'test -e up || { echo port closed >&2; exit 1; }', interval: 50ms, after_update: true}
            ",
        );
        let server = is_remote.then(|| bed.serve(""));
        bed.stall("patch a");
        let terminal = Terminal::open(
            &bed,
            &server.as_ref().map_or("run job.yaml".into(), |it| it.remote("run job.yaml")),
        );
        terminal.await_words("s  Unpacking libc");
        bed.unstall("patch a");
        terminal.await_words("not passing: exit status 1: port closed");
        bed.touch("up");
        terminal.exits(0);
    }
}

#[test]
fn every_template_is_valid_rehearses_and_overwrites_nothing() {
    let bed = Bed::new();
    bed.write("inventory.ini", "[web]\na\nb");
    let templates = bed.json("init");
    assert_eq!(column(&templates, "name"), ["patch-apt", "patch-dnf", "restart", "deploy"]);
    bed.always_set("restart.yaml", Some("service=nginx"));
    bed.always_set("deploy.yaml", Some("version=2"));
    for name in column(&templates, "name") {
        bed.ok(&format!("init {name}"));
        bed.ok(&format!("rehearse {name}.yaml"));
        bed.exits(2, &format!("init {name}")).says("exists already");
    }
}

#[test]
fn status_does_not_say_that_work_is_under_way_once_no_process_runs_it() {
    let bed = Bed::with("kind: workflow\nsteps: [{sleep: 1h}]");
    let engine = bed.spawn("run job.yaml --id job");
    engine.await_words("step-1: started");
    bed.ok("status job").says("Under way\n");
    engine.kill();
    bed.ok("status job").says("Under way when rollbook last ran it\n");
}

#[test]
fn a_run_that_tolerated_a_failure_does_not_just_say_that_it_succeeded() {
    let bed =
        Bed::with("kind: rolling-update\nmembers: [a]\nbudget: {max_failures: 1}\neach: [{run: 'false'}]");
    bed.exits(5, "run job.yaml --id job").says("job succeeded (with failures): members 1 failed");
}
