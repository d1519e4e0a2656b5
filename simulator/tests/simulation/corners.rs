//! Corners that seeds have led to, each reached on purpose.

use rollbook_engine::Period;
use rollbook_simulator::{FaultRates, Simulation, suggested_fix};
use rollbook_workflows::run::{Line, Purpose, Signal, SignalTarget, State, Verb};

use crate::{
    medium::Encoded,
    scenarios::{MEMBERS, definition, world},
    trial::{start, submission},
};

const WORK: u64 = 3000;
const CANCEL: Signal = Signal::Cancel { gently: false };
const ROLLBACK: Signal = Signal::Rollback { ignore_windows: false, plan: None };

/// A simulation, and the run last submitted to it.
struct Script {
    simulation: Simulation,
    medium: Encoded,
    run: usize,
}

impl Script {
    fn new(text: &str, purpose: Purpose) -> Self {
        Self::seeded(0, text, purpose)
    }

    fn seeded(seed: u64, text: &str, purpose: Purpose) -> Self {
        let (mut simulation, medium) =
            (Simulation::new(seed, world(&definition(text)), start()), Encoded::new(0));
        simulation.store_in(Box::new(medium.clone()));
        let mut script = Self { simulation, medium, run: 0 };
        script.submit(text, purpose);
        script
    }

    fn submit(&mut self, text: &str, purpose: Purpose) {
        let id = format!("run-{}", self.simulation.runs().len());
        self.run = self.simulation.submit(submission(id, definition(text), purpose)).unwrap();
    }

    /// Goes on, with nobody answering, until the run records this. It is a type, or the start of a message.
    #[track_caller]
    fn until(&mut self, event: &str) {
        let (run, seen) = (self.run, std::cell::Cell::new(self.simulation.history(self.run).len()));
        let has_come = |it: &Simulation| {
            let mut news = it.history(run)[seen.replace(it.history(run).len())..].iter().map(Line::full);
            news.any(|line| line.r#type == event || line.message.starts_with(event))
        };
        assert!(self.simulation.run_until(WORK, &mut |_| None, &has_come), "no {event}");
    }

    fn last_step(&self) -> Option<String> {
        Line::brief(self.simulation.history(self.run).last()?).step
    }

    fn fail_changes(&mut self) {
        self.simulation.faults.failure = 1.0;
    }

    fn calm(&mut self) {
        self.simulation.faults = FaultRates::default();
    }

    fn signal(&mut self, signal: Signal) {
        self.simulation.signal(self.run, signal);
    }

    /// Checks that the run's status and its line in a list name the same single wait, which starts with these words.
    #[track_caller]
    fn waits_only_for(&self, start: &str) {
        let status = self.simulation.status(self.run);
        let reasons = Vec::from_iter(status.waits.iter().map(|wait| &wait.reason));
        assert!(matches!(reasons[..], [only] if only.starts_with(start)), "{reasons:?}");
        assert_eq!(status.summary.waits_for.as_ref(), Some(reasons[0]));
    }

    /// Follows the run's advice to its end. Gives the members whose holds it lists.
    #[track_caller]
    fn ends(&mut self, state: State) -> Vec<String> {
        let run = self.run;
        self.simulation.recheck_runs();
        let has_ended = self.simulation.run_until(WORK, &mut suggested_fix, &|it| it.has_ended(run));
        let lines = self.simulation.history(run).iter().map(Line::brief);
        let story: String =
            lines.map(|it| format!("{:?} {:?} {}\n", it.member, it.step, it.message)).collect();
        assert!(has_ended, "it does not end:\n{story}");
        let status = self.simulation.status(run);
        assert_eq!((status.summary.state, self.simulation.violation()), (state, None));
        assert_eq!(self.medium.check_replay(run, self.simulation.core(run)), Ok(()));
        status.holds.into_iter().filter_map(|hold| hold.member).collect()
    }
}

#[test]
fn a_destroyed_group_has_no_version_after_a_replay_either() {
    let group =
        "{kind: rolling-update, group: {size: 1, provider: {commands: {list: l, create: c, destroy: d}}}}";
    let mut script = Script::new(group, Purpose::Once);
    script.ends(State::Succeeded);
    script.submit(group, Purpose::Destroy);
    script.ends(State::Succeeded);
    assert!(script.simulation.world.instances("job").is_empty());
}

#[test]
fn a_broken_member_is_rolled_back_outside_a_window_although_around_is_slow() {
    let update = "
kind: rolling-update
members: [a, b]
windows: [{from: '00:00', to: '00:02'}]
around: [{run: mute, release: unmute}]
each: [{run: patch, undo: back}]
health: {run: healthy, timeout: 30s}
";
    let mut script = Script::new(update, Purpose::Keep);
    script.simulation.faults.breakage = 1.0;
    script.until("member_failed");
    script.calm();
    script.simulation.pass_time(Period::seconds(600));
    script.signal(ROLLBACK);
    script.ends(State::RolledBack);
    assert!(script.simulation.now() < start() + Period::seconds(3600));
}

#[test]
fn retrying_a_child_tries_the_release_that_failed_it_again() {
    let workflow = "
kind: workflow
steps: [{use: {kind: rolling-update, on_failure: fail, members: [a], each: [{run: out, release: in}]}}]
";
    let mut script = Script::new(workflow, Purpose::Keep);
    script.until("release_started");
    script.fail_changes();
    script.until("child_failed");
    script.calm();
    assert!(script.ends(State::Succeeded).is_empty());
}

#[test]
fn a_hold_that_is_released_during_a_rollback_is_taken_again_before_the_next_undo() {
    let mut script = Script::new(
        "{kind: workflow, steps: [{run: mute, release: unmute}, {run: up, undo: down}]}",
        Purpose::Keep,
    );
    script.ends(State::Succeeded);
    script.signal(ROLLBACK);
    script.until("undo_started");
    script.fail_changes();
    script.until("undo_failed");
    script.calm();
    script.signal(Signal::Release { target: SignalTarget::default(), forget: false });
    script.until("release_succeeded");
    script.ends(State::RolledBack);
}

const DNS: &str = "{kind: enrollment-sync, name: dns, members: [a, b], target: {infrakit: dns, settle: 30s}}";

/// A rollout that was cancelled while it asked whether to send the entry for `a` again.
fn cancelled_in_a_doubtful_return() -> Script {
    let mut script = Script::new(DNS, Purpose::Once);
    script.ends(State::Succeeded);
    script.submit("{kind: rolling-update, members: [a], each: [{withdraw: dns}]}", Purpose::Keep);
    script.until("entry_adding");
    script.simulation.kill(script.run);
    script.until("sent to the target, but not listed by it");
    script.signal(CANCEL);
    script.until("run_cancelling");
    script
}

/// Answers the one question that the run has, and checks that both members are in the target afterwards.
fn send_entry_again(script: &mut Script) {
    script.signal(Signal::Answer { verb: Verb::Retry, target: SignalTarget::default() });
    script.until("release_succeeded");
    assert_eq!(script.ends(State::Cancelled), [""; 0]);
    let entries = script.simulation.world.entries("dns").into_iter();
    let members: std::collections::BTreeSet<_> =
        entries.filter_map(|entry| entry.tag("rollbook.member")).collect();
    assert_eq!(Vec::from_iter(members), ["a", "b"]);
}

#[test]
fn a_release_goes_on_asking_while_its_run_is_cancelled() {
    let mut script = cancelled_in_a_doubtful_return();
    let status = script.simulation.status(script.run);
    assert_eq!(status.summary.state, State::Waiting);
    assert_eq!(status.waits[0].answers, [Verb::Retry]);
    assert!(status.waits[0].alternatives[0].starts_with("rollbook cancel"));
    send_entry_again(&mut script);
}

#[test]
fn a_second_cancel_gives_up_a_release_that_asks_and_a_later_release_asks_again() {
    let mut script = cancelled_in_a_doubtful_return();
    script.signal(CANCEL);
    assert_eq!(script.ends(State::Cancelled), ["a"]);
    script.signal(Signal::Release { target: SignalTarget::default(), forget: false });
    script.until("sent to the target, but not listed by it");
    send_entry_again(&mut script);
}

#[test]
fn forgetting_a_withdrawal_returns_its_member_to_the_sync_although_a_retake_was_cut_short() {
    let mut script = Script::new(DNS, Purpose::Once);
    script.ends(State::Succeeded);
    script
        .submit("{kind: rolling-update, members: [a], each: [{withdraw: dns}, {run: patch}]}", Purpose::Keep);
    script.until("step_succeeded");
    script.fail_changes();
    script.until("member_failed");
    script.calm();
    script.signal(Signal::Answer { verb: Verb::Retry, target: SignalTarget::default() });
    script.until("redo_started");
    let target = SignalTarget { member: Some("a".into()), ..SignalTarget::default() };
    script.signal(Signal::Answer { verb: Verb::Skip, target: target.clone() });
    assert_eq!(script.ends(State::Succeeded), ["a"]);
    script.signal(Signal::Release { target, forget: true });
    assert_eq!(script.ends(State::Succeeded), [""; 0]);

    script.submit(DNS, Purpose::Once);
    script.ends(State::Succeeded);
    let entries = script.simulation.world.entries("dns");
    assert!(entries.iter().any(|entry| entry.tag("rollbook.member") == Some("a")));
}

/// A rollout in which `a` took a hold, failed within `max_failures`, and is to be released. `b` is still under way.
fn releasing_a_tolerated_member(hold: &str, is_held: &str) -> Script {
    let mut script = Script::new(DNS, Purpose::Once);
    script.ends(State::Succeeded);
    // The step that fails is written first, so that a report comes to its question before that of the release.
    let rollout = format!(
        "
kind: rolling-update
members: [a, b]
budget: {{max_unavailable: 2, max_failures: 1, canary: 0}}
each:
  patch: {{needs: out, run: patch}}
  out: {{needs: linger, {hold}}}
  linger: {{sleep: 1h, if: member.id == 'b'}}
"
    );
    script.submit(&rollout, Purpose::Keep);
    script.until(is_held);
    script.until("step_succeeded");
    script.fail_changes();
    script.until("failed, within max_failures: step patch");
    script.calm();
    let target = SignalTarget { member: Some("a".into()), ..SignalTarget::default() };
    script.signal(Signal::Release { target, forget: false });
    script
}

#[test]
fn a_withdrawal_whose_release_asks_is_shown_although_its_members_failure_was_tolerated() {
    let mut script = releasing_a_tolerated_member("withdraw: dns", "removed from the target");
    script.until("entry_adding");
    script.simulation.kill(script.run);
    script.until("sent to the target, but not listed by it");
    script.waits_only_for("a request to add the entry for a was sent");
}

#[test]
fn a_command_whose_release_asks_is_shown_although_its_members_failure_was_tolerated() {
    let mut script = releasing_a_tolerated_member("run: out, release: in", "step_skipped");
    script.until("release_started");
    script.simulation.cut_power();
    script.until("release_waiting");
    script.waits_only_for("the release of step out on a has an unknown outcome");
}

#[test]
fn a_rollback_begins_with_the_failed_member_although_a_budget_once_found_another_down() {
    let budget = "{kind: budget, name: one, members: [a, b], max_unavailable: 1, health: {run: healthy}}";
    let mut script = Script::new(budget, Purpose::Keep);
    script.until("budget_announced");
    let rollout = "{kind: rolling-update, members: [a, b], budget: {max_unavailable: 2}, each: [{run: patch, undo: back}]}";
    script.submit(rollout, Purpose::Keep);
    script.until("member_succeeded");
    let now = script.simulation.now();
    script.simulation.world.make_unhealthy("a", Some(now));
    script.until("waiting: b must wait");
    script.simulation.world.heal();
    script.until("member_started");
    script.fail_changes();
    script.until("member_failed");
    script.calm();
    script.signal(ROLLBACK);
    script.ends(State::RolledBack);
}

#[test]
fn the_rollback_of_a_looping_node_replacement_ends() {
    let nodes = "{kind: node-replacement, on_failure: rollback, nodes: {older_than: 9d}, terminate: {run: t}, every: 1m}";
    let mut script = Script::new(nodes, Purpose::Keep);
    script.until("member_started");
    script.fail_changes();
    script.until("run_rolling_back");
    script.calm();
    // The replacement of a node has no undo.
    script.ends(State::Failed);
}

#[test]
fn a_retake_that_a_timeout_has_cut_short_is_finished_before_the_next_attempt_goes_on() {
    let update = "{kind: rolling-update, members: [a], each: [{run: out, release: in}, {run: patch}]}";
    let parent = format!("{{kind: workflow, steps: [{{use: {update}, timeout: 10m, retry: 3}}]}}");
    let mut script = Script::new(&parent, Purpose::Keep);
    script.until("step_succeeded");
    script.simulation.cut_power();
    script.until("step_waiting");
    let target = SignalTarget { member: Some("a".into()), ..SignalTarget::default() };
    script.signal(Signal::Release { target, forget: true });
    script.signal(Signal::Answer { verb: Verb::Retry, target: SignalTarget::default() });
    script.until("redo_started");
    script.simulation.cut_power();
    script.until("redo_cancelled");
    script.until("redo_waiting");
    assert!(script.ends(State::Succeeded).is_empty());
}

#[test]
fn a_gate_whose_repeat_was_cut_short_is_not_polled_again_until_its_hold_is_back() {
    let each = "[{name: out, run: out, release: in}, {name: idle, check: {run: idle, duration: 9m, timeout: 1h}}, {run: patch}]";
    let update = format!("{{kind: rolling-update, members: [a], each: {each}}}");
    let parent = format!("{{kind: workflow, steps: [{{use: {update}, timeout: 15m, retry: 3}}]}}");
    let mut script = Script::new(&parent, Purpose::Keep);
    script.until("step_succeeded");
    script.until("step_succeeded");
    script.simulation.cut_power();
    script.until("step_waiting");
    let target = SignalTarget { member: Some("a".into()), ..SignalTarget::default() };
    script.signal(Signal::Release { target: target.clone(), forget: true });
    script.signal(Signal::Answer { verb: Verb::Retry, target: SignalTarget::default() });
    script.until("redo_cancelled");
    script.signal(Signal::Release { target, forget: true });
    script.until("redo_started");
    assert_eq!(script.last_step().as_deref(), Some("step-1/out"));
    assert!(script.ends(State::Succeeded).is_empty());
}

#[test]
fn a_terminated_node_uses_up_the_budget_in_the_next_attempt_of_its_rollout() {
    let nodes = "{kind: node-replacement, nodes: {older_than: 9d}, terminate: {run: t}}";
    let parent = format!(
        "{{kind: workflow, steps: [{{use: {nodes}, timeout: 45s, retry: {{attempts: 99, max_backoff: 1s}}}}]}}"
    );
    let mut script = Script::new(&parent, Purpose::Keep);
    MEMBERS.iter().for_each(|id| script.simulation.world.add_node(id, None));
    script.until("step_expired");
    script.ends(State::Succeeded);
    assert!(!script.simulation.status(script.run).needs_attention());
}

#[test]
fn a_node_whose_terminate_went_through_unseen_uses_up_the_budget_although_the_repeat_failed() {
    let terminate = "{http: {method: POST, url: 'http://cloud/end'}, on_unknown: repeat}";
    let nodes = format!(
        "{{kind: node-replacement, on_failure: fail, nodes: {{older_than: 9d}}, terminate: {terminate}}}"
    );
    let parent = format!("{{kind: workflow, steps: [{{use: {nodes}}}]}}");
    let went_through = (0..8).filter(|&seed| {
        let mut script = Script::seeded(seed, &parent, Purpose::Keep);
        MEMBERS.iter().for_each(|id| script.simulation.world.add_node(id, None));
        while script.last_step().is_none_or(|step| !step.ends_with("terminate")) {
            script.until("step_started");
        }
        script.simulation.faults.loss = 1.0;
        script.until("step_unknown");
        script.fail_changes();
        script.until("child_failed");
        script.calm();
        script.signal(Signal::Release { target: SignalTarget::default(), forget: false });
        script.until("release_succeeded");
        let is_gone = script.simulation.world.is_gone("a");
        script.ends(State::Succeeded);
        let mut lines = script.simulation.history(script.run).iter().map(Line::brief);
        assert!(!lines.any(
                |line| line.message.contains("has no replacement") || line.message.contains("timed out")
            ));
        is_gone
    });
    assert!(went_through.count() > 0);
}

const NODES: &str =
    "{apiVersion: deckhouse.io/v1, kind: NodeGroup, metadata: {name: web}, spec: {nodeType: Static}}";

#[test]
fn a_cancelled_node_group_lists_a_cordon_that_it_cannot_lift() {
    let mut script = Script::new(NODES, Purpose::Keep);
    script.until("draining node a");
    script.fail_changes();
    script.signal(CANCEL);
    assert_eq!(script.ends(State::Cancelled), ["a"]);
}

#[test]
fn a_node_group_that_is_cancelled_as_it_approves_a_disruption_lists_the_cordon() {
    let mut script = Script::new(NODES, Purpose::Keep);
    script.until("done for node a: approve its disruption");
    script.signal(CANCEL);
    assert_eq!(script.ends(State::Cancelled), ["a"]);
}

#[test]
fn a_node_that_is_being_disrupted_keeps_its_permit_after_a_cancel_until_a_person_releases_it() {
    let mut script = Script::new(NODES, Purpose::Keep);
    script.until("done for node a: approve its disruption");
    script.signal(CANCEL);
    script.ends(State::Cancelled);
    assert!(
        script.simulation.ledger_notes().any(|key| key.starts_with("permits/out/") && key.ends_with("/a"))
    );
    let target = SignalTarget { member: Some("a".into()), ..SignalTarget::default() };
    script.signal(Signal::Release { target, forget: false });
    script.ends(State::Cancelled);
    assert_eq!(script.simulation.ledger_notes().count(), 0);
}

#[test]
fn a_node_that_is_being_disrupted_keeps_its_permit_through_a_new_definition() {
    let mut script = Script::new(NODES, Purpose::Keep);
    script.until("done for node a: approve its disruption");
    let next = submission(
        String::new(),
        definition(&NODES.replace("web}", "web, labels: {new: x}}")),
        Purpose::Once,
    );
    script.signal(Signal::Redefine(next.into()));
    script.until("run_renewed");
    assert!(
        script.simulation.ledger_notes().any(|key| key.starts_with("permits/out/") && key.ends_with("/a"))
    );
}

const BRAKED: &str = "
kind: enrollment-sync
members: {run: inventory}
target: {commands: {list: l, create: c, destroy: d}}
brakes: {max_removals: 1}
";

#[test]
fn removals_that_are_approved_after_a_rejection_leave_the_sync_in_step() {
    let mut script = Script::new(BRAKED, Purpose::Keep);
    script.until("in step");
    script.simulation.world.inventory.truncate(2);
    script.until("a brake blocks");
    script.signal(Signal::Answer { verb: Verb::Reject, target: SignalTarget::default() });
    script.until("sync_rejected");
    script.simulation.recheck_runs();
    assert!(script.simulation.run_until(WORK, &mut suggested_fix, &|it| it.is_at_rest(0)));
    assert_eq!(script.simulation.world.entries("job").len(), 3);
}

#[test]
fn a_removal_that_failed_and_was_made_counts_against_the_brake() {
    let mut script = Script::new(BRAKED, Purpose::Keep);
    script.until("in step");
    script.simulation.world.inventory.pop();
    // A provider that fails makes the change every other time.
    while script.simulation.world.entries("job").len() > MEMBERS.len() {
        script.until("entry_removing");
        script.fail_changes();
        script.until("entry_failed");
        script.calm();
    }
    script.simulation.world.inventory.pop();
    script.until("a brake blocks");
}

#[test]
fn a_logical_id_is_not_filled_while_the_instance_that_has_it_is_only_half_destroyed() {
    let group = |spec: u8| {
        let provider = "{commands: {list: l, create: c, destroy: d}}";
        format!(
            "{{kind: rolling-update, group: {{logical_ids: [x], spec: {{v: {spec}}}, provider: {provider}}}}}"
        )
    };
    let mut script = Script::new(&group(1), Purpose::Once);
    script.ends(State::Succeeded);
    script.submit(&group(2), Purpose::Once);
    script.until("step_started");
    script.simulation.kill(script.run);
    script.signal(CANCEL);
    script.ends(State::Cancelled);
    script.submit(&group(2), Purpose::Once);
    script.ends(State::Succeeded);
    assert_eq!(script.simulation.world.instances("job").len(), 1);
}

#[test]
fn a_member_that_failed_beside_its_successor_uses_up_the_surge_in_the_next_round() {
    let group = |spec: u8| {
        format!(
            "
kind: rolling-update
group: {{size: 2, spec: {{v: {spec}}}, drain: [{{run: out}}], provider: {{commands: {{list: l, create: c, destroy: d}}}}}}
budget: {{max_surge: 1, max_failures: 1, canary: 0}}
"
        )
    };
    let mut script = Script::new(&group(1), Purpose::Once);
    script.ends(State::Succeeded);
    script.submit(&group(2), Purpose::Once);
    script.until("step_found");
    // The drain fails, and then the listing, which ends the round.
    script.fail_changes();
    script.until("group_round_ended");
    script.calm();
    script.until("survey_blocked");
    let waits = script.simulation.status(script.run).waits;
    assert!(waits[0].reason.ends_with("max_surge of 1 leaves no room for another"), "{waits:?}");
    assert_eq!(script.simulation.world.instances("job").len(), 3);
    script.ends(State::Succeeded);
}
