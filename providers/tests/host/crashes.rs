//! Engines and keepers that die.

use std::time::Duration;

use futures_util::future::join_all;
use rollbook_providers::peek;
use rollbook_workflows::effect::{Outcome, Work};
use rustix::process::{Signal, kill_process};

use crate::bed::*;

tests![
    a_command_outlives_its_engine_and_is_collected,
    a_read_ends_with_its_engine_and_so_does_the_keeper,
    a_keeper_without_an_engine_enforces_the_timeout,
    an_inherited_command_can_be_stopped,
    only_a_reservation_at_the_same_site_proves_that_nothing_started,
    a_tombstone_turns_away_a_request_that_was_still_on_its_way,
    a_deleted_entry_proves_nothing,
    a_deleted_spool_is_made_again,
    a_command_that_lost_its_keeper_runs_to_its_end_and_is_unknown,
    a_command_that_lost_its_keeper_still_times_out,
    a_command_that_lost_its_keeper_can_be_stopped,
    a_read_that_lost_its_keeper_is_ended_and_repeated,
    killing_the_engine_at_any_moment_leaves_nothing_unknown,
    killing_the_keeper_at_any_moment_leaves_no_false_outcome,
];

const WAITS: &str = "echo before; echo $PPID > keeper; echo $$ > command; await go; echo after; exit 3";

async fn a_command_outlives_its_engine_and_is_collected() {
    let bed = Bed::new();
    let engine = bed.engine("change", 1, "1m", WAITS);
    bed.pid("command").await;
    engine.kill().await;
    let (outcome, ()) = tokio::join!(biased; bed.inherit("t0"), async { bed.touch("go") });
    assert_eq!(outcome, exited(3, printed("before\nafter\n", "")));
    bed.stop.cancel();
    assert_eq!(bed.inherit_from("an earlier boot", "t0").await, outcome);
}

async fn a_read_ends_with_its_engine_and_so_does_the_keeper() {
    let bed = Bed::new();
    let engine = bed.engine("read", 1, "1h", WAITS);
    let (command, keeper) = (bed.pid("command").await, bed.pid("keeper").await);
    engine.kill().await;
    until(|| !runs(command) && !runs(keeper)).await;
    assert!(!bed.path("spool/t0").exists());
}

async fn a_keeper_without_an_engine_enforces_the_timeout() {
    let bed = Bed::new();
    let engine = bed.engine("change", 1, "2s", WAITS);
    let command = bed.pid("command").await;
    engine.kill().await;
    until(|| !runs(command)).await;
    assert_failed(&bed.inherit("t0").await, "timed out after 2s");
}

async fn an_inherited_command_can_be_stopped() {
    let bed = Bed::new();
    let engine = bed.engine("change", 1, "1h", WAITS);
    let command = bed.pid("command").await;
    engine.kill().await;
    bed.stop.cancel();
    assert!(matches!(bed.inherit("t0").await, Outcome::Stopped(output) if output.stdout == "before\n"));
    assert!(!runs(command));
}

async fn only_a_reservation_at_the_same_site_proves_that_nothing_started() {
    let bed = Bed::new();
    assert_unknown(&bed.inherit("unreserved").await, true);
    bed.host.reserve("a");
    assert_eq!(bed.inherit("a").await, Outcome::NotStarted);
    assert_eq!(bed.inherit("a").await, Outcome::NotStarted);
    let neighbour = Bed::new();
    let site = neighbour.host.site().to_owned();
    neighbour.host.reserve("b");
    assert_eq!(bed.inherit_from(&site, "b").await, Outcome::NotStarted);
    drop(neighbour);
    assert_unknown(&bed.inherit_from(&site, "c").await, true);
}

async fn a_tombstone_turns_away_a_request_that_was_still_on_its_way() {
    let bed = Bed::new();
    bed.change(shell("echo $PPID > keeper")).await;
    let keeper = bed.pid("keeper").await;
    kill_process(keeper, Signal::STOP).unwrap();
    let successor = async {
        assert_eq!(bed.inherit("t").await, Outcome::NotStarted);
        bed.host.forget("t");
        host_in(bed.folder.path());
        kill_process(keeper, Signal::CONT).unwrap();
    };
    let (late, ()) = tokio::join!(biased; bed.change_as("t", shell("touch ran")), successor);
    assert_eq!(late, Outcome::NotStarted);
    assert!(!bed.path("ran").exists());
}

async fn a_deleted_entry_proves_nothing() {
    let bed = Bed::new();
    bed.engine("change", 1, "1m", "echo uncollected").outcomes().await;
    std::fs::remove_file(bed.path("spool/t0")).unwrap();
    assert_unknown(&bed.inherit("t0").await, true);
}

async fn a_deleted_spool_is_made_again() {
    let bed = Bed::new();
    assert_eq!(bed.change(shell("true")).await, done(""));
    std::fs::remove_dir_all(bed.path("spool")).unwrap();
    assert_eq!(bed.change(shell("echo ran")).await, done("ran\n"));
}

async fn a_command_that_lost_its_keeper_runs_to_its_end_and_is_unknown() {
    let bed = Bed::new();
    let script =
        "echo before; echo $PPID > keeper; await go; head -c 1000000 /dev/zero && echo yes > finished";
    let crash = async {
        until(|| peek(&bed.path("spool"), "t").is_some()).await;
        kill(bed.pid("keeper").await).await;
        assert_eq!(bed.perform(Work::Read(shell("true"))).await, done(""));
        assert_eq!(bed.change(shell("echo new keeper; touch go")).await, done("new keeper\n"));
    };
    let command = async { (bed.change_as("t", shell(script)).await, bed.read("finished")) };
    let ((outcome, finished), ()) = tokio::join!(command, crash);
    assert!(
        matches!(outcome, Outcome::Unknown { interrupted: true, output, .. } if output.stdout == "before\n")
    );
    assert_eq!(finished, "yes\n");
}

async fn orphan(bed: &Bed, timeout: &str) {
    let engine = bed.engine("change", 1, timeout, WAITS);
    bed.pid("command").await;
    engine.kill().await;
    kill(bed.pid("keeper").await).await;
}

async fn a_command_that_lost_its_keeper_still_times_out() {
    let bed = Bed::new();
    orphan(&bed, "3s").await;
    assert_failed(&bed.inherit("t0").await, "timed out after 3s");
    assert!(!runs(bed.pid("command").await));
    assert_failed(&bed.inherit("t0").await, "timed out after 3s");
}

async fn a_command_that_lost_its_keeper_can_be_stopped() {
    let bed = Bed::new();
    orphan(&bed, "1h").await;
    bed.stop.cancel();
    assert!(matches!(bed.inherit("t0").await, Outcome::Stopped(_)));
    assert!(!runs(bed.pid("command").await));
}

async fn a_read_that_lost_its_keeper_is_ended_and_repeated() {
    let bed = Bed::new();
    let script = format!("[ -e command ] && exec echo again; {WAITS}");
    let crash = async {
        let command = bed.pid("command").await;
        kill(bed.pid("keeper").await).await;
        until(|| !runs(command)).await;
    };
    assert_eq!(tokio::join!(bed.perform(Work::Read(shell(&script))), crash).0, done("again\n"));
}

const COUNTED: &str = "echo printed; echo >> $TICKET";
const COMMANDS: usize = 24;

/// What each command's outcome is, and how often it had run by then.
async fn outcomes(bed: &Bed) -> Vec<(Outcome, usize)> {
    let collect = async |ticket: String| (bed.inherit(&ticket).await, bed.read(&ticket).len());
    join_all((0..COMMANDS).map(|index| collect(format!("t{index}")))).await
}

async fn killing_the_engine_at_any_moment_leaves_nothing_unknown() {
    for millis in 0..40 {
        let bed = Bed::new();
        (0..COMMANDS).for_each(|index| bed.host.reserve(&format!("t{index}")));
        let engine = bed.engine("change", COMMANDS, "1m", &format!("{COUNTED}; await go"));
        tokio::time::sleep(Duration::from_millis(millis)).await;
        engine.kill().await;
        bed.touch("go");
        let found = outcomes(&bed).await;
        let possible = [(done("printed\n"), 1), (Outcome::NotStarted, 0)];
        assert!(found.iter().all(|outcome| possible.contains(outcome)), "{found:?}");
        assert_eq!(outcomes(&bed).await, found);
    }
}

async fn killing_the_keeper_at_any_moment_leaves_no_false_outcome() {
    for killer in 0..COMMANDS {
        let bed = Bed::new();
        let script = format!("[ $TICKET != t{killer} ] || kill -9 $PPID; {COUNTED}");
        bed.engine("change", COMMANDS, "1m", &script).outcomes().await;
        let found = outcomes(&bed).await;
        let truthful = |found: &(Outcome, usize)| {
            matches!(
                found,
                (Outcome::Done(_), 1)
                    | (Outcome::NotStarted, 0)
                    | (Outcome::Unknown { interrupted: true, .. }, 0 | 1)
            )
        };
        assert!(found.iter().all(truthful) && found[killer].1 == 1, "{found:?}");
    }
}
