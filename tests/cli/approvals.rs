//! Questions that a run puts to a person.

use chrono::Utc;

use crate::harness::*;

const GATED: &str = "
    steps:
      - {run: act mute, release: act unmute}
      - {run: act migrate, undo: act unmigrate}
      - approve: Are the dashboards clean?
      - run: act deploy
    ";

#[test]
fn an_approval_is_listed_and_records_who_when_why_and_what() {
    let bed = Bed::workflow(GATED);
    bed.exits(3, "run job.yaml").says("rollbook approve");
    bed.ok("list").says("waiting").says("Are the dashboards clean?");
    let before = Utc::now();
    bed.set_env("USER", "ada");
    bed.ok("approve job --reason 'all green'").says("rollbook resume");
    bed.saw("mute, migrate");
    let approval = &bed.events("job", "step_approved")[0];
    assert!(text(&approval["by"]).starts_with("ada"), "{approval}");
    assert!((before.timestamp()..=Utc::now().timestamp()).contains(&time(&approval["time"]).timestamp()));
    assert_eq!(
        (text(&approval["reason"]), text(&approval["question"])),
        ("all green", "Are the dashboards clean?")
    );
    bed.ok("history job").says("ada").says("all green");
    bed.exits(2, "approve job");
    bed.ok("resume job");
    bed.saw("mute, migrate, deploy, unmute");
}

#[test]
fn a_rejection_fails_the_run_or_rolls_it_back() {
    for (on_failure, state, ledger) in [
        ("pause", "failed", "mute, migrate, unmute"),
        ("rollback", "rolled-back", "mute, migrate, unmigrate, unmute"),
    ] {
        let bed = Bed::workflow(&format!("on_failure: {on_failure}\n{}", unindent(GATED)));
        bed.exits(3, "run job.yaml");
        bed.ok("reject job --reason 'errors are up'");
        bed.exits(1, "resume job");
        bed.saw(ledger);
        assert_eq!(bed.status("job").state(), state);
    }
}

#[test]
fn neither_resume_nor_retry_answers_a_question() {
    let bed = Bed::workflow(GATED);
    bed.exits(3, "run job.yaml");
    bed.exits(2, "retry job").says("approve");
    bed.exits(3, "resume job");
    bed.saw("mute, migrate");
}

#[test]
fn expiry_never_approves() {
    let bed =
        Bed::workflow("on_failure: fail\nsteps: [{approve: Go on?, timeout: 200ms}, {run: act deploy}]");
    bed.exits(1, "run job.yaml --wait");
    bed.saw("");
}

#[test]
fn an_approval_that_expired_while_no_engine_ran_is_refused() {
    let bed = Bed::workflow("on_failure: fail\nsteps: [{approve: Go on?, timeout: 1h}, {run: act deploy}]");
    bed.set_clock("2030-01-01T12:00:00Z");
    bed.exits(3, "run job.yaml");
    bed.set_clock("2030-01-01T13:05:00Z");
    bed.exits(2, "approve job");
    bed.exits(1, "resume job");
    bed.saw("");
}

#[test]
fn the_id_of_one_question_never_answers_another() {
    let bed = Bed::workflow("steps: [{approve: Staging?}, {approve: Production?}, {run: act deploy}]");
    bed.exits(3, "run job.yaml");
    let first = format!("approve job {}", text(&bed.status("job").waits_for("Staging?")["id"]));
    bed.exits(3, "resume job");
    bed.ok(&first);
    bed.exits(3, "resume job");
    bed.exits(2, &first);
    bed.exits(3, "resume job");
    bed.saw("");
    bed.follow_fix(bed.status("job").waits_for("Production?"));
    bed.ok("resume job");
    bed.saw("deploy");
}

#[test]
fn several_questions_are_answered_by_name_or_all_at_once() {
    let bed = Bed::workflow(
        "
        steps:
          legal: {approve: Legal?}
          security: {approve: Secure?}
          money: {approve: Paid?}
          ship: {needs: [legal, security, money], run: act ship}
        ",
    );
    bed.exits(3, "run job.yaml");
    bed.exits(2, "approve job");
    bed.ok("approve job --step legal");
    bed.exits(3, "resume job");
    assert_eq!(column(&bed.status("job")["waits"], "step"), ["security", "money"]);
    bed.ok("approve job --all");
    bed.ok("resume job");
    bed.saw("ship");
}

#[test]
fn the_rest_wait_for_an_answer_after_the_canary() {
    for (answer, code, patched) in [("approve", 0, "a b c"), ("reject", 1, "a")] {
        let bed = Bed::roll("members: [a, b, c]\nbudget: {canary: 1, approve_after_canary: true}");
        bed.exits(3, "run job.yaml");
        bed.exits(3, "resume job");
        bed.saw("drain a, patch a, enable a");
        bed.status("job").waits_for("canary");
        bed.ok(&format!("{answer} job"));
        bed.exits(code, "resume job");
        assert_eq!(bed.ledger().members("patch"), patched);
    }
}

#[test]
fn the_canarys_question_goes_stale_when_the_members_change() {
    let bed = Bed::roll("members: {run: cat members}\nbudget: {canary: 1, approve_after_canary: true}");
    bed.write("members", "a\nb\nc\n");
    bed.exits(3, "run job.yaml");
    let stale = format!("approve job {}", text(&bed.status("job").waits_for("canary")["id"]));
    bed.ok("skip job --member c");
    bed.exits(3, "resume job");
    bed.exits(2, &stale);
    assert_eq!(bed.ledger().members("patch"), "a");
}

#[test]
fn rejecting_a_step_of_one_member_fails_only_that_member() {
    let bed = Bed::with(
        r#"
        kind: rolling-update
        members: [a, b]
        budget: {max_unavailable: 2, max_failures: 1}
        each: [{approve: "Patch {{ member.id }}?"}, {run: act patch}]
        "#,
    );
    bed.exits(3, "run job.yaml").says("Patch b?");
    bed.ok("reject job --member a");
    bed.ok("approve job --member b");
    bed.exits(5, "resume job");
    bed.saw("patch b");
}
