//! Several processes on one store.

use crate::harness::*;

#[test]
fn every_command_works_while_a_run_is_in_the_foreground() {
    let bed = Bed::workflow(
        "
        steps:
          - {name: mute, run: act mute, release: act unmute}
          - {name: build, run: echo so far; act build, undo: act unbuild}
          - {name: gate, approve: Go on?}
          - {name: flaky, run: act flaky}
          - {name: hopeless, run: act hopeless}
          - {name: last-gate, approve: Finish?}
        ",
    );
    bed.write("other.yaml", "kind: workflow\nsteps: [{run: act other}]");
    bed.spoil("flaky");
    bed.spoil("hopeless");
    let engine = bed.spawn_until("run job.yaml --wait", "build");
    let (follower, history) = (bed.spawn("wait job --wait"), bed.spawn("history job --follow"));

    for command in ["validate job.yaml", "plan job.yaml", "graph job", "schema", "completions bash"] {
        assert!(!bed.ok(command).stdout.is_empty(), "{command}");
    }
    bed.ok("list").says("running");
    bed.ok("status job").says("build");
    bed.ok("history job").says("mute");
    bed.ok("rollback job --plan").says("build");
    until("the output so far", || bed.ok("logs job build").has("so far"));
    bed.ok("submit other.yaml");
    bed.ok("cancel other");

    bed.ok("pause job");
    bed.unstall("build");
    bed.await_state("job", "paused");
    bed.ok("resume job --detach");
    let await_wait = |step| bed.await_status("job", step, |status| status["waits"][0]["step"] == step);
    await_wait("gate");
    bed.ok("approve job");
    await_wait("flaky");
    bed.mend("flaky");
    bed.ok("retry job");
    await_wait("hopeless");
    bed.ok("skip job");
    await_wait("last-gate");
    bed.ok("release job");
    bed.await_line("unmute");
    bed.ok("reject job");

    engine.exits(1);
    follower.exits(1);
    history.exits(0).says("rejected");
    bed.saw("mute, build, flaky, flaky, hopeless, unmute");
}

/// Two foreground runs, each held up in its first step. The first opened the store.
fn two_runs() -> (Bed, [(&'static str, Process); 2]) {
    let bed = Bed::workflow(r#"steps: [{run: act "begin $WHO"}, {run: act "end $WHO"}]"#);
    let runs = ["first", "second"].map(|who| {
        bed.set_env("WHO", who);
        (who, bed.spawn_until(&format!("run job.yaml --id {who}"), &format!("begin {who}")))
    });
    (bed, runs)
}

#[test]
fn two_runs_have_their_own_environments_and_either_may_end_first() {
    for leaver in 0..2 {
        let (bed, mut runs) = two_runs();
        runs.swap(0, leaver);
        for (who, run) in runs {
            bed.unstall(&format!("begin {who}"));
            run.exits(0);
            assert_eq!(bed.ledger().acts(who), "begin end");
        }
        bed.await_no_process();
    }
}

#[test]
fn either_of_two_runs_may_be_killed_first() {
    for victim in 0..2 {
        let (bed, mut runs) = two_runs();
        runs.swap(0, victim);
        let [(killed, victim), (spared, survivor)] = runs;
        victim.kill();
        bed.await_state(killed, "interrupted");
        assert_eq!(bed.status(spared).state(), "running");
        bed.unstall(&format!("begin {spared}"));
        survivor.exits(0);
        bed.unstall(&format!("begin {killed}"));
        bed.set_env("WHO", "third");
        bed.ok(&format!("resume {killed}"));
        bed.saw(&format!("begin first, begin second, end {spared}, end third"));
    }
}

#[test]
fn a_busy_roll_is_unharmed_when_the_process_that_opened_the_store_is_killed() {
    let members: Vec<_> = (1..=20).map(|number| format!("m{number}")).collect();
    let bed = Bed::roll(&format!("members: [{}]\nbudget: {{max_unavailable: 3}}", members.join(", ")));
    bed.write("other.yaml", "kind: workflow\nsteps: [{run: act other}]");
    let opener = bed.spawn_until("run other.yaml", "other");
    let roll = bed.spawn("run job.yaml");
    bed.await_line("patch m4");
    opener.kill();
    roll.exits(0);
    members.iter().for_each(|member| assert_eq!(bed.ledger().acts(member), "drain patch enable"));
}

#[test]
fn a_second_resume_follows_and_takes_over_when_the_first_dies() {
    let bed = Bed::workflow("steps: [{run: act one}, {run: act two}]");
    let first = bed.spawn_until("run job.yaml", "one");
    let second = bed.spawn("resume job");
    second.await_words("following");
    first.kill();
    bed.unstall("one");
    second.exits(0);
    bed.saw("one, two");
}

#[test]
fn runs_that_race_for_one_id_do_the_work_once() {
    let bed = Bed::workflow("steps: [{run: act one}, {run: act two}]");
    let racers: Vec<_> = (0..6).map(|_| bed.spawn("run job.yaml --id same")).collect();
    racers.into_iter().for_each(|racer| drop(racer.exits(0)));
    bed.saw("one, two");
}

#[test]
fn wait_never_drives_and_exits_as_the_run_does() {
    let bed = Bed::workflow("steps: [{run: act one}, {run: act two}]");
    bed.spawn_until("run job.yaml", "one").kill();
    bed.unstall("one");
    bed.exits(3, "wait job").says("rollbook resume");
    bed.saw("one");
    let follower = bed.spawn("wait job --wait --json");
    bed.ok("resume job");
    assert_eq!(follower.exits(0).json()["state"], "succeeded");
}

#[test]
fn control_characters_from_files_and_commands_do_not_reach_a_terminal() {
    let bed = Bed::workflow(r#"steps: [{name: show, run: "printf 'a\\033]0;title\\007\\302\\233b END'"}]"#);
    bed.ok("run job.yaml");
    bed.write("hosts.csv", "id\na\x1b]0;title\x07 END\n");
    bed.write("roll.yaml", "kind: rolling-update\nmembers: {file: hosts.csv}\neach: [{run: act}]");
    for (code, command) in [
        (0, "logs job show"),
        (0, "logs job show --json"),
        (0, "history job --json"),
        (2, "validate roll.yaml"),
        (2, "status 'a\x1b]0;title\x07 END'"),
    ] {
        let terminal = Terminal::open(&bed, command);
        terminal.await_words("END");
        assert!(!["\x1b]0", "\x07", "\u{9b}"].iter().any(|harm| terminal.has(harm)), "{command}");
        terminal.exits(code);
    }
    assert_eq!(bed.ok("logs job show").stdout, "a\x1b]0;title\x07\u{9b}b END\n");
}
