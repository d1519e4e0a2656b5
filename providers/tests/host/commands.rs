//! Local commands, with nobody crashing.

use std::fs;

use futures_util::future::join_all;
use rollbook_providers::{Host, peek};
use rollbook_workflows::{
    definition::Command,
    effect::{Effect, Outcome, Request, Target, Work},
    limits::{LISTING_BYTES, OUTPUT_BYTES},
    members::Shape,
};

use crate::bed::*;

tests![
    a_command_gives_its_status_and_both_streams,
    arguments_variables_and_input_arrive_untouched,
    what_cannot_start_fails_with_the_cause,
    a_timeout_is_a_failure_and_ends_the_whole_group,
    a_timeout_also_ends_what_has_left_the_group,
    shell_text_stops_at_the_first_failure,
    a_failure_that_the_text_handles_is_none,
    a_pipe_that_is_cut_short_says_so,
    a_first_line_names_the_interpreter,
    a_pipe_is_not_run_where_no_shell_can_check_it,
    a_stop_kills_what_ignores_sigterm,
    nothing_starts_after_a_stop,
    only_sigkill_from_elsewhere_is_unknown,
    dropping_the_future_ends_a_read_and_leaves_a_change,
    a_daemon_outlives_its_command_and_the_keeper,
    secrets_are_masked_in_the_outcome_the_spool_and_a_peek,
    long_output_keeps_its_head_and_tail,
    a_listing_is_read_whole_and_holds_no_secret,
    an_endless_listing_is_an_error,
    hundreds_run_at_once_under_a_low_soft_limit_on_files,
    commands_take_turns_under_a_low_hard_limit_on_files,
    forgetting_empties_the_spool,
    the_keeper_is_the_program_as_it_was_at_the_start,
    a_keeper_that_does_not_start_is_a_failure,
];

async fn a_command_gives_its_status_and_both_streams() {
    let bed = Bed::new();
    assert_eq!(bed.change(shell("cat; echo out")).await, done("out\n"));
    assert_eq!(bed.change(shell("echo a; echo b >&2; exit 3")).await, exited(3, printed("a\n", "b\n")));
}

async fn arguments_variables_and_input_arrive_untouched() {
    let (bed, odd) = (Bed::new(), "a b; $(touch x) '\"\n");
    let local = |arguments: &[&str], stdin: Option<String>| {
        let command = Command::Arguments(arguments.iter().map(|argument| argument.to_string()).collect());
        Request { env: [("ODD".into(), odd.into())].into(), ..request(Target::Local { command, stdin }) }
    };
    assert_eq!(bed.change(local(&["printf", "%s", odd], None)).await, done(odd));
    assert_eq!(bed.change(local(&["printenv", "ODD"], None)).await, done(&format!("{odd}\n")));
    let input = "line\n".repeat(40_000);
    assert!(bed.change(local(&["cat"], Some(input.clone()))).await == done(&input));
    assert_eq!(bed.change(local(&["true"], Some(input))).await, done(""));
    assert!(!bed.path("x").exists());
}

async fn what_cannot_start_fails_with_the_cause() {
    let bed = Bed::new();
    let program = |command| request(Target::Local { command: Command::Arguments(command), stdin: None });
    assert_failed(&bed.change(program(vec!["./missing".into()])).await, "exit status 127");
    assert_failed(&bed.change(program(vec![])).await, "no program");
    let env = [("A;B".into(), String::new())].into();
    assert_failed(&bed.change(Request { env, ..shell("true") }).await, "`A;B` cannot name a variable");
    assert_failed(&bed.change_as("../out", shell("true")).await, "a ticket is made of");
    let effect = Effect { folder: bed.path("gone"), ..bed.effect(Work::Change(shell("true"))) };
    assert_failed(&bed.host.perform("t", effect, bed.stop.clone()).await, "gone: No such file");
}

async fn a_timeout_is_a_failure_and_ends_the_whole_group() {
    let bed = Bed::new();
    let outcome = bed.change(within("2s", shell("echo so far; await never & echo $! > child; wait"))).await;
    let error = "timed out after 2s".into();
    assert_eq!(outcome, Outcome::Failed { error, code: None, output: printed("so far\n", "") });
    assert!(!runs(bed.pid("child").await));
}

async fn a_timeout_also_ends_what_has_left_the_group() {
    let bed = Bed::new();
    let script = "(timeout 100 sh -c 'echo $$ > orphan; exec sleep 100' &)
        timeout 100 sh -c 'echo $$ > child; exec sleep 100'";
    assert_failed(&bed.change(within("2s", shell(script))).await, "timed out after 2s");
    assert!(!runs(bed.pid("child").await) && !runs(bed.pid("orphan").await));
}

async fn shell_text_stops_at_the_first_failure() {
    let bed = Bed::new();
    for (failing, status) in [
        ("(exit 3)", 3),
        ("(exit 3) | cat", 3),
        ("(exit 3) | grep ok", 3),
        ("echo a | grep b | cat", 1),
        ("value=$(exit 3)", 3),
        ("value=$( (exit 3) | cat)", 3),
    ] {
        let outcome = bed.change(shell(&format!("{failing}\necho went on"))).await;
        assert_eq!(outcome, exited(status, printed("", "")), "{failing}");
    }
}

async fn a_failure_that_the_text_handles_is_none() {
    let bed = Bed::new();
    for handled in ["false || true", "if (exit 3) | cat; then exit 9; fi", "set +e; (exit 3) | cat"] {
        assert_eq!(
            bed.change(shell(&format!("{handled}\necho went on"))).await,
            done("went on\n"),
            "{handled}"
        );
    }
}

async fn a_pipe_that_is_cut_short_says_so() {
    let bed = Bed::new();
    for text in [
        "yes | head -1",
        "! yes | grep -q y",
        "if yes | grep -q y; then :; else echo wrong; fi",
        "f() { ! yes | grep -q y; }; f; echo wrong",
    ] {
        assert_failed(&bed.change(shell(text)).await, "exit status 141: a command in a pipe");
    }
    for text in ["yes | head -1 || true", "set +o pipefail; yes | head -1"] {
        assert_eq!(bed.change(shell(text)).await, done("y\n"));
    }
    let traced = bed.change(exactly("trap 'echo tidied >&2' EXIT; set -x; : | (exit 3)")).await;
    assert!(
        matches!(&traced, Outcome::Failed { output, .. } if output.stderr.ends_with("tidied\n") && !output.stderr.contains("rollbook")),
        "{traced:?}"
    );
}

fn exactly(text: &str) -> Request {
    request(Target::Local { command: Command::Shell(text.into()), stdin: Some("input\n".into()) })
}

async fn a_first_line_names_the_interpreter() {
    let bed = Bed::new();
    assert_eq!(bed.change(exactly("#!/usr/bin/env python3\nprint(input(), 1 | 2)")).await, done("input 3\n"));
    let Outcome::Done(script) = bed.change(exactly("#!/usr/bin/env realpath")).await else {
        panic!("it has no name")
    };
    assert!(script.stdout.starts_with('/') && !std::path::Path::new(script.stdout.trim()).exists());
    assert_eq!(bed.change(exactly("#!/bin/dash\n(exit 3) | cat")).await, exited(3, printed("", "")));
    let bash = "#!/bin/bash\nwords=(a b); echo ${words[1]}\n(exit 3) | cat\necho went on";
    assert_eq!(bed.change(exactly(bash)).await, exited(3, printed("b\n", "")));
}

async fn a_pipe_is_not_run_where_no_shell_can_check_it() {
    let bed = Bed::new();
    let env = [("PATH".into(), "/nowhere".into())].into();
    let outcome = bed.change(Request { env, ..exactly("echo ran; (exit 3) | :") }).await;
    let sh_can_check = bed.change(exactly("(set -o pipefail)")).await == done("");
    let Outcome::Failed { code, output, .. } = outcome else { panic!("{outcome:?}") };
    if sh_can_check {
        assert_eq!(code, Some(3));
    } else {
        assert!(output.stdout.is_empty() && output.stderr.contains("install bash"), "{output:?}");
    }
}

async fn a_stop_kills_what_ignores_sigterm() {
    let bed = Bed::new();
    let script = "exec 2>/dev/null; trap 'echo tidied; exit' TERM
        sh -c 'trap \"\" TERM; echo $$ > child; exec sleep 100' & wait";
    let outcome = bed.stop_at("child", bed.change(shell(script))).await;
    assert_eq!(outcome, Outcome::Stopped(printed("tidied\n", "")));
    assert!(!runs(bed.pid("child").await));
}

async fn nothing_starts_after_a_stop() {
    let bed = Bed::new();
    bed.stop.cancel();
    assert_eq!(bed.change(shell("touch ran")).await, Outcome::NotStarted);
    assert!(!bed.path("ran").exists());
}

async fn only_sigkill_from_elsewhere_is_unknown() {
    let bed = Bed::new();
    assert_unknown(&bed.change(shell("await never & echo $! > child; kill -9 $$")).await, false);
    assert!(!runs(bed.pid("child").await));
    assert_unknown(&bed.change(shell("sh -c 'kill -9 $$'; echo never")).await, false);
    assert_failed(&bed.change(shell("kill $$")).await, "signal 15");
    assert_failed(&bed.perform(Work::Read(shell("kill -9 $$"))).await, "SIGKILL");
}

async fn dropping_the_future_ends_a_read_and_leaves_a_change() {
    let bed = Bed::new();
    let reader = tokio::select! {
        outcome = bed.change_as("t", shell("echo $$ > changer; await go; echo changed")) => panic!("{outcome:?}"),
        outcome = bed.perform(Work::Read(shell("await changer; echo $$ > reader; await go"))) => panic!("{outcome:?}"),
        reader = bed.pid("reader") => reader,
    };
    until(|| !runs(reader)).await;
    bed.touch("go");
    assert_eq!(bed.inherit("t").await, done("changed\n"));
}

async fn a_daemon_outlives_its_command_and_the_keeper() {
    let bed = Bed::new();
    let script = "echo $PPID > keeper; echo started
        { await go; head -c 1000000 /dev/zero && echo more >&2 && echo yes > survived; } &";
    assert_eq!(bed.engine("change", 1, "1m", script).outcomes().await, [format!("{:?}", done("started\n"))]);
    let keeper = bed.pid("keeper").await;
    until(|| !runs(keeper)).await;
    bed.touch("go");
    assert_eq!(bed.line("survived").await, "yes");
}

async fn secrets_are_masked_in_the_outcome_the_spool_and_a_peek() {
    let bed = Bed::with_secret("hunter2-first\nhunter2-second");
    let script = r#"echo "$TOKEN" >&2; printf 'is hunter2-'; await go; echo second"#;
    let watch = async {
        until(|| peek(&bed.path("spool"), "t") == Some(printed("is ", "***\n"))).await;
        assert!(!bed.spool_text().contains("hunter2"));
        bed.touch("go");
    };
    let (outcome, ()) = tokio::join!(bed.change_as("t", shell(script)), watch);
    assert_eq!(outcome, Outcome::Done(printed("is ***\n", "***\n")));
    assert!(!bed.spool_text().contains("hunter2"));
}

async fn long_output_keeps_its_head_and_tail() {
    let Outcome::Done(output) = Bed::new().change(shell("seq 300000")).await else { panic!("it failed") };
    assert!(output.stdout.starts_with("1\n2\n") && output.stdout.ends_with("\n300000\n"));
    assert!(output.stdout.contains("bytes cut") && output.stdout.len() <= OUTPUT_BYTES);
}

async fn a_listing_is_read_whole_and_holds_no_secret() {
    let bed = Bed::with_secret("hunter2");
    let list = async |script| bed.perform(Work::List(shell(script), Shape::default())).await;
    let Outcome::Listed(members) = list("seq 100000 | sed s/^/web-/").await else { panic!("no list") };
    assert_eq!(members.len(), 100_000);
    assert_failed(&list("echo web-$TOKEN").await, "`web-***` holds the value of a secret");
    assert_eq!(list("echo web-1; exit 1").await, exited(1, printed("web-1\n", "")));
    let broken = bed
        .perform(Work::List(
            shell("echo $TOKEN; echo a"),
            Shape { id: Some("absent".into()), ..Shape::default() },
        ))
        .await;
    assert!(matches!(broken, Outcome::Failed { .. }) && !format!("{broken:?}").contains("hunter2"));
}

async fn an_endless_listing_is_an_error() {
    let outcome = Bed::new().perform(Work::List(shell("yes"), Shape::default())).await;
    assert_failed(&outcome, &format!("longer than {} MiB", LISTING_BYTES >> 20));
}

async fn hundreds_run_at_once_under_a_low_soft_limit_on_files() {
    let bed = Bed::new();
    let script = "exec 3<>fifo; echo >> arrived; read -r _ <&3; ulimit -n";
    let engine = bed.engine_after("mkfifo fifo; ulimit -Sn 128", "change", 300, "100s", script);
    until(|| bed.read("arrived").len() == 300).await;
    fs::write(bed.path("fifo"), bed.read("arrived")).unwrap();
    assert_eq!(engine.outcomes().await, vec![format!("{:?}", done("128\n")); 300]);
}

async fn commands_take_turns_under_a_low_hard_limit_on_files() {
    let bed = Bed::new();
    let outcomes = bed.engine_after("ulimit -n 128", "change", 200, "100s", "true").outcomes().await;
    assert_eq!(outcomes, vec![format!("{:?}", done("")); 200]);
}

async fn forgetting_empties_the_spool() {
    let bed = Bed::new();
    let release = async {
        until(|| peek(&bed.path("spool"), "slow").is_some()).await;
        bed.touch("go");
    };
    let commands = [("quick", "true"), ("slow", "echo a; await go")];
    tokio::join!(join_all(commands.map(|(ticket, script)| bed.change_as(ticket, shell(script)))), release);
    commands.iter().for_each(|(ticket, _)| bed.host.forget(ticket));
    let files: Vec<_> =
        fs::read_dir(bed.path("spool")).unwrap().map(|file| file.unwrap().file_name()).collect();
    assert_eq!(files, ["spool.id"]);
}

async fn the_keeper_is_the_program_as_it_was_at_the_start() {
    let mut bed = Bed::new();
    std::os::unix::fs::symlink(std::env::current_exe().unwrap(), bed.path("program")).unwrap();
    bed.host = Host::new(bed.path("spool"), bed.path("program")).unwrap();
    if cfg!(target_os = "linux") {
        fs::remove_file(bed.path("program")).unwrap();
        bed.touch("program");
    }
    assert_eq!(bed.change(shell("echo ran")).await, done("ran\n"));
}

async fn a_keeper_that_does_not_start_is_a_failure() {
    let mut bed = Bed::new();
    bed.host = Host::new(bed.path("spool"), "/usr/bin/true".into()).unwrap();
    assert_failed(&bed.change(shell("true")).await, "cannot start the keeper process /usr/bin/true");
}
