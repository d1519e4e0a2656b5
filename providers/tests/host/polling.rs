//! Gates and health checks.

use std::time::{Duration, Instant};

use rollbook_engine::Period;
use rollbook_workflows::{
    effect::{HealthPolls, Outcome, Polling, Request, Work},
    limits::PARALLEL_CHECKS,
    steps::Pass,
};

use crate::bed::*;

tests![
    a_bad_poll_starts_the_count_again,
    a_bad_poll_starts_the_duration_again,
    a_failed_gate_names_its_last_bad_poll,
    a_poll_with_no_answer_is_not_good,
    an_overdue_gate_gets_one_unbroken_run,
    unlike_waits_for_other_text,
    a_stop_ends_a_gate_between_polls,
    a_health_check_names_the_unhealthy_and_limits_its_polls,
    a_member_that_was_down_is_polled_again_only_if_that_is_in_doubt,
    a_health_check_can_wait_for_a_recovery,
];

/// A gate whose script finds the number of the poll in `$n`.
fn gate(script: &str, pass: Pass, seconds: u64) -> Polling {
    Polling {
        poll: shell(&format!("echo >> polls; n=$(($(wc -l < polls))); {script}")),
        pass,
        interval: Period::millis(1),
        time_left: Period::seconds(seconds),
        unlike: None,
    }
}

async fn a_bad_poll_starts_the_count_again() {
    let polling = gate("echo $n; [ $n != 3 ]", Pass::Count(3), 100);
    assert_eq!(Bed::new().perform(Work::Gate(polling)).await, done("6\n"));
}

async fn a_bad_poll_starts_the_duration_again() {
    let bed = Bed::new();
    let wanted = Period::millis(500);
    let polling = gate("[ $n != 2 ] || { echo > bad; await go; exit 1; }", Pass::Duration(wanted), 100);
    let fail_late = async {
        bed.line("bad").await;
        tokio::time::sleep(wanted.into()).await;
        bed.touch("go");
        Instant::now()
    };
    let (outcome, last_bad) = tokio::join!(bed.perform(Work::Gate(polling)), fail_late);
    assert_eq!(outcome, done(""));
    assert!(last_bad.elapsed() >= Duration::from(wanted));
}

async fn a_failed_gate_names_its_last_bad_poll() {
    let polling =
        gate("[ $n = 1 ] && exit 1; [ $n = 2 ] && echo sick && exit 7; true", Pass::Count(u32::MAX), 2);
    let outcome = Bed::new().perform(Work::Gate(polling)).await;
    assert_failed(&outcome, "polls in a row were good; the last bad poll: exit status 7");
    assert!(matches!(outcome, Outcome::Failed { code: Some(7), output, .. } if output.stdout == "sick\n"));
}

async fn a_poll_with_no_answer_is_not_good() {
    let bed = Bed::new();
    let hanging = |seconds| gate("await never", Pass::Count(1), seconds);
    assert_failed(&bed.perform(Work::Gate(hanging(1))).await, "no poll was answered");
    let polling = Polling { poll: within("50ms", hanging(0).poll), ..hanging(0) };
    assert_failed(&bed.perform(Work::Gate(polling)).await, "timed out after 50ms");
}

async fn an_overdue_gate_gets_one_unbroken_run() {
    assert_eq!(Bed::new().perform(Work::Gate(gate("echo $n", Pass::Count(3), 0))).await, done("3\n"));
    assert_failed(
        &Bed::new().perform(Work::Gate(gate("[ $n != 2 ]", Pass::Count(3), 0))).await,
        "exit status 1",
    );
}

async fn unlike_waits_for_other_text() {
    let script = "case $n in 1) echo ' old ';; 2) echo;; *) echo new;; esac";
    let polling = Polling { unlike: Some("old".into()), ..gate(script, Pass::Count(1), 100) };
    assert_eq!(Bed::new().perform(Work::Gate(polling)).await, done("new\n"));
}

async fn a_stop_ends_a_gate_between_polls() {
    let bed = Bed::new();
    let polling = Polling { interval: Period::seconds(3600), ..gate("false", Pass::Count(1), 7200) };
    assert!(matches!(bed.stop_at("polls", bed.perform(Work::Gate(polling))).await, Outcome::Stopped(_)));
}

fn polls(count: usize, script: &str) -> Vec<(String, Result<Request, String>)> {
    (0..count).map(|id| (format!("m{id}"), Ok(shell(&format!("id={id}; {script}"))))).collect()
}

async fn a_health_check_names_the_unhealthy_and_limits_its_polls() {
    let bed = Bed::new();
    let polls = polls(2 * PARALLEL_CHECKS, "[ -e go ] || echo >> early; await go; [ $id != 40 ]");
    let release = async {
        until(|| bed.read("early").len() >= PARALLEL_CHECKS).await;
        bed.change(shell("touch go")).await;
    };
    let (outcome, ()) =
        tokio::join!(bed.perform(Work::HealthCheck(HealthPolls { polls, ..Default::default() })), release);
    assert_eq!(outcome, Outcome::HealthChecked([("m40".into(), "exit status 1".into())].into()));
    assert_eq!(bed.read("early").len(), PARALLEL_CHECKS);
}

async fn a_member_that_was_down_is_polled_again_only_if_that_is_in_doubt() {
    for (doubts_known_down, down) in [(false, 1), (true, 0)] {
        let polls = polls(1, "echo >> $id; [ $(wc -l < $id) -eq 2 ]");
        let health =
            HealthPolls { polls, known_down: ["m0".into()].into(), doubts_known_down, ..Default::default() };
        let outcome = Bed::new().perform(Work::HealthCheck(health)).await;
        assert!(matches!(&outcome, Outcome::HealthChecked(bad) if bad.len() == down), "{outcome:?}");
    }
}

async fn a_health_check_can_wait_for_a_recovery() {
    let polls = polls(2, "echo >> $id; [ $id = 1 ] && [ $(wc -l < $id) -eq 3 ]");
    let health = HealthPolls { polls, until_recovery: Some(Period::millis(1)), ..Default::default() };
    let outcome = Bed::new().perform(Work::HealthCheck(health)).await;
    assert_eq!(outcome, Outcome::HealthChecked([("m0".into(), "exit status 1".into())].into()));
}
