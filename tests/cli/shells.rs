//! A failure inside shell text is a failure wherever the text runs, and no command gets half of its data.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_pipe_that_fails_at_its_start_passes_no_gate() {
    let gate = "health: {run: '(exit 7) | cat', timeout: 300ms, after_update: true}";
    let bed =
        Bed::with(&format!("kind: rolling-update\nmembers: [a, b]\neach: [{{run: act patch}}]\n{gate}"));
    bed.exits(3, "run job.yaml").says("exit status 7");
    bed.saw("patch a");
}

#[test]
fn a_pipe_that_fails_at_its_start_is_no_listing() {
    let bed = Bed::grown(json!({"group": {"provider": {"commands": {"list": "cloud list | cat"}}}}));
    bed.touch("cloud.broken");
    bed.exits(1, "run job.yaml --once").says("the cloud is away");
    bed.saw("");
}

#[test]
#[ignore = "needs sshd"]
fn a_script_on_another_host_stops_at_its_first_failure() {
    for script in
        ["(exit 7)\nact never", "(exit 7) | cat\nact never", "#!/bin/bash\n[[ a = b ]] || exit 7\nact never"]
    {
        let bed = Bed::with(&json!({"kind": "rolling-update", "members": ["a"], "ssh": {"config": "ssh_config"}, "each": [{"ssh": script}]}).to_string());
        let _sshd = Sshd::start(&bed);
        bed.exits(3, "run job.yaml").says("exit status 7");
        bed.saw("");
    }
}

#[test]
fn a_child_that_was_killed_is_not_tried_again_unasked() {
    let bed = Bed::workflow(r#"steps: [{run: "act migrate; sh -c 'kill -9 $$'; true", retry: 3}]"#);
    bed.exits(3, "run job.yaml").says("SIGKILL");
    bed.saw("migrate");
}

#[test]
fn output_that_was_cut_is_not_passed_on() {
    let bed = Bed::workflow(
        "steps: [{name: list, run: seq 100000}, {run: act use, env: {ALL: '{{ steps.list.stdout | length }}'}}]",
    );
    bed.exits(3, "run job.yaml").says("step list printed more than 256 KiB");
    bed.saw("");
}

#[test]
fn a_field_that_is_too_long_for_a_variable_only_stops_a_command_that_names_it() {
    for (command, exit, ledger) in [("act patch", 0, "patch a"), ("act patch $MEMBER_NOTES", 3, "")] {
        let members = json!([{"id": "a", "notes": "x".repeat(140_000)}]);
        let bed = Bed::with(
            &json!({"kind": "rolling-update", "members": members, "each": [{"run": command}]}).to_string(),
        );
        assert_eq!(bed.exits(exit, "run job.yaml").has("MEMBER_NOTES is longer than 128 KiB"), exit != 0);
        bed.saw(ledger);
    }
}
