//! Rolls over ssh, against a real sshd on loopback.

use crate::harness::*;

fn roll(fields: &str) -> (Bed, Sshd) {
    let bed = Bed::with(&format!("kind: rolling-update\n{}", unindent(fields)));
    let sshd = Sshd::start(&bed);
    (bed, sshd)
}

#[test]
#[ignore = "needs sshd"]
fn a_roll_runs_its_steps_holds_gate_and_undo_on_the_other_host() {
    let (bed, _sshd) = roll(
        r#"
        members: [{id: a, zone: north}, {id: b, zone: south}]
        params: {version: 1.20}
        secrets: [TOKEN]
        ssh: {config: ssh_config}
        each:
          - {ssh: act drain, release: 'test -n "$SSH_CONNECTION" && act enable'}
          - name: patch
            ssh: echo "$PARAM_VERSION $MEMBER_ZONE $TOKEN" | tee "$MEMBER_ID.version"; act patch
            undo: test -n "$SSH_CONNECTION" && act revert
        health: {ssh: 'test -n "$SSH_CONNECTION"'}
        "#,
    );
    bed.set_env("TOKEN", "swordfish");
    bed.ok("run job.yaml");
    bed.saw("drain a, patch a, enable a, drain b, patch b, enable b");
    assert_eq!(bed.read("remote/b.version"), "1.20 south swordfish\n");
    bed.ok("logs job patch --member a").says("1.20 north ***");
    bed.clear_ledger();
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    bed.saw("drain b, revert b, enable b, drain a, revert a, enable a");
    bed.await_no_process();
}

#[test]
#[ignore = "needs sshd"]
fn a_remote_step_is_collected_after_a_kill() {
    let (bed, _sshd) = roll("members: [a, b]\nssh: {config: ssh_config}\neach: [{ssh: act patch}]");
    bed.spawn_until("run job.yaml", "patch a").kill();
    bed.unstall("patch a");
    bed.ok("resume job");
    bed.saw("patch a, patch b");
}

/// The host loses the step's folder, as it would in a reboot, and the connection with it.
fn drop_during_patch(on_unknown: &str) -> (Bed, Sshd, Process) {
    let (bed, sshd) = roll(&format!(
        "
        members: [a, b]
        ssh: {{config: ssh_config}}
        each:
          - {{run: act drain, release: act enable}}
          - {{name: patch, ssh: act patch, on_unknown: {on_unknown}}}
        "
    ));
    let engine = bed.spawn_until("run job.yaml", "patch a");
    for folder in bed.left_on_hosts() {
        std::fs::rename(bed.path("remote-tmp").join(&folder), bed.path(folder)).unwrap();
    }
    sshd.drop_connections();
    bed.unstall("patch a");
    (bed, sshd, engine)
}

#[test]
#[ignore = "needs sshd"]
fn a_host_that_has_lost_a_result_asks_and_keeps_the_member_drained() {
    let (bed, _sshd, engine) = drop_during_patch("ask");
    engine.exits(3);
    bed.saw("drain a, patch a");
    let status = bed.status("job");
    let it_did_finish = text(&status.waits_for("If it did finish, skip the step")["alternatives"][0]);
    assert!(it_did_finish.ends_with("--member a --step patch"), "{it_did_finish}");
    bed.ok(it_did_finish.trim_start_matches("rollbook "));
    bed.ok("resume job");
    bed.saw("drain a, patch a, enable a, drain b, patch b, enable b");
}

#[test]
#[ignore = "needs sshd"]
fn a_step_whose_result_is_lost_is_repeated_if_it_allows_that() {
    let (bed, _sshd, engine) = drop_during_patch("repeat");
    engine.exits(0);
    bed.saw("drain a, patch a, patch a, enable a, drain b, patch b, enable b");
}

#[test]
#[ignore = "needs sshd"]
fn a_step_whose_result_is_lost_is_probed_on_the_other_host() {
    let (bed, _sshd, engine) = drop_during_patch(r#"{probe: 'test -n "$SSH_CONNECTION" && act probe'}"#);
    engine.exits(0);
    bed.saw("drain a, patch a, probe a, enable a, drain b, patch b, enable b");
}

#[test]
#[ignore = "needs sshd"]
fn a_host_that_refuses_the_connection_is_a_plain_failure() {
    let (_socket, port) = closed_port();
    let (bed, _sshd) = roll(&format!(
        "members: [a]\non_failure: fail\nssh: {{config: ssh_config, port: {port}}}\neach: [{{ssh: act patch}}]"
    ));
    bed.exits(1, "run job.yaml").says("Connection refused");
    bed.saw("");
}

#[test]
#[ignore = "needs sshd"]
fn a_cancelled_remote_step_is_stopped_and_its_member_keeps_its_holds() {
    let (bed, _sshd) = roll(
        "
        members: [a]
        ssh: {config: ssh_config}
        each: [{name: drain, run: act drain, release: act enable}, {ssh: act patch}]
        health: {run: 'true'}
        ",
    );
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("cancel job");
    engine.exits(1);
    assert_eq!(bed.status("job").holds(), "drain a");
    bed.await_no_process();
}

/// The command is only an act: the test itself changes the boot id.
fn reboot(options: &str) -> (Bed, Sshd) {
    roll(&format!(
        "members: [a]\nssh: {{config: ssh_config}}\neach: [{{reboot: act restart, {options}}}, {{run: act next}}]"
    ))
}

#[test]
#[ignore = "needs sshd"]
fn a_reboot_is_proven_by_a_new_boot_id_and_not_repeated_across_kills() {
    let (bed, sshd) = reboot("");
    bed.spawn_until("run job.yaml", "restart a").kill();
    sshd.drop_connections();
    bed.unstall("restart a");
    let before = sshd.connections();
    let engine = bed.spawn("resume job");
    until("two readings of the old boot id", || sshd.connections() >= before + 2);
    engine.kill();
    bed.saw("restart a");
    bed.write("boot_id", "second-boot\n");
    bed.ok("resume job");
    bed.saw("restart a, next a");
}

#[test]
#[ignore = "needs sshd"]
fn a_reboot_is_not_repeated_when_the_keeper_dies_too() {
    let (bed, _sshd) = reboot("");
    let _engine = bed.spawn_until("run job.yaml", "restart a");
    bed.kill_everything();
    bed.write("boot_id", "second-boot\n");
    bed.ok("resume job");
    bed.saw("restart a, next a");
}

#[test]
#[ignore = "needs sshd"]
fn a_late_reboot_asks_and_a_retry_does_not_reboot_it_again() {
    let (bed, _sshd) = reboot("timeout: 6s");
    bed.exits(3, "run job.yaml");
    bed.status("job").waits_for("boot");
    bed.write("boot_id", "second-boot\n");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("restart a, next a");
}

#[test]
#[ignore = "needs sshd"]
fn odd_member_names_stay_text_on_the_other_host() {
    let (bed, _sshd) = roll(
        "
        members: ['a b; $(touch x)', '-oProxyCommand=x']
        ssh: {config: ssh_config, host: web}
        each: [{ssh: act patch}]
        ",
    );
    bed.ok("run job.yaml");
    bed.saw("patch a b; $(touch x), patch -oProxyCommand=x");
    assert!(!bed.path("x").exists() && !bed.path("remote/x").exists());
}

#[test]
#[ignore = "needs sshd"]
fn a_member_name_is_never_an_option_of_ssh() {
    for name in ["-oProxyCommand=x", "-oProxyCommand=touch x", "a b; $(touch x)"] {
        let (bed, sshd) = roll(
            "members: {run: cat members}\non_failure: fail\nssh: {config: ssh_config}\neach: [{ssh: act patch}]",
        );
        bed.write("members", &format!("[\"{name}\"]"));
        bed.exits(1, "run job.yaml").says("is no ssh host");
        assert_eq!(sshd.connections(), 0);
        assert!(!bed.path("x").exists());
    }
}

#[test]
#[ignore = "needs sshd"]
fn a_workflow_names_its_host_and_user() {
    let bed = Bed::workflow(
        "
        on_failure: fail
        params: {user: null}
        ssh: {config: ssh_config, user: '{{ params.user }}'}
        steps: [{ssh: 'act ${PWD##*/}', host: db-1}]
        ",
    );
    let _sshd = Sshd::start(&bed);
    bed.exits(1, "run job.yaml --set user=no-such-user").says("Permission denied");
    let me = std::process::Command::new("id").arg("-un").output().unwrap().stdout;
    bed.ok(&format!("run job.yaml --set user={}", String::from_utf8(me).unwrap()));
    bed.saw("remote");
}
