//! Steps over ssh outlive their connections, and the processes that started them.

use std::time::{Duration, Instant};

use rand::RngExt;

use crate::harness::*;

const HOSTS: usize = 24;
const FAULTS: usize = 50;

/// Each fault comes once a further act is in the ledger, and the last hosts are held up until all have come.
fn patch_through_faults(shell: &str) {
    let (bed, sshd) = Bed::over_ssh(&format!(
        "
        members: ['host-[01:{HOSTS}]']
        sudo: true
        budget: {{max_unavailable: 6}}
        only_if: {{ssh: 'echo Inst | grep Inst'}}
        prepare: [{{ssh: act download}}]
        max_parallel: 6
        each:
          - {{ssh: act drain, release: act enable}}
          - copy: {{content: 'for {{{{ member.id }}}}', to: '{{{{ member.id }}}}/patch.conf'}}
          - {{name: patch, script: patch.sh}}
          - ssh: act restart; sleep 0.3; act restarted
        health: {{ssh: 'true'}}
        "
    ));
    bed.write("patch.sh", "#!/bin/sh -e\nact patch\nsleep 1\nact patched\n");
    bed.use_remote_shell(shell);
    let link = Relay::to_port(sshd.port);
    bed.write("ssh_config", &format!("Port {}\n{}", link.port, bed.read("ssh_config")));
    let last = format!("restart host-{HOSTS}");
    bed.stall(&last);

    let (mut rng, acts) = (seeded(), || bed.read("ledger").lines().count());
    let (mut engine, mut silent_since) = (bed.spawn("run job.yaml --id job"), None);
    for fault in 0..FAULTS {
        let (seen, began) = (acts(), Instant::now());
        let wanted = seen + rng.random_range(1..=3);
        within(PATIENCE * 2, "the next acts", || {
            assert_eq!(engine.code(), None, "{}", engine.said());
            // Once only the last host is left, it is the one that meets the faults.
            acts() >= wanted
                || bed.read("ledger").contains(&last) && began.elapsed() > Duration::from_millis(300)
        });
        match fault % 10 {
            0 | 3 | 6 => sshd.drop_connections(),
            1 | 7 => bed.kill_keepers(),
            // ssh takes 25 seconds to notice, so each silence but the first is ended by the fault after it.
            4 => {
                link.cut();
                link.heal();
                if silent_since.replace(fault).is_some() {
                    bed.kill_keepers();
                    sshd.drop_connections();
                }
            }
            number => {
                engine.kill();
                if number != 2 {
                    bed.kill_keepers();
                }
                engine = bed.spawn("resume job");
            }
        }
    }
    bed.unstall(&last);
    engine.exits_within(PATIENCE * 3, 0);

    for host in (1..=HOSTS).map(|number| format!("host-{number:02}")) {
        assert_eq!(
            bed.ledger().acts(&host),
            "download drain patch patched restart restarted enable",
            "{host}"
        );
        assert_eq!(bed.read(&format!("remote/{host}/patch.conf")), format!("for {host}"));
    }
    for asked in ["step_waiting", "step_failed", "release_waiting", "release_failed"] {
        assert_eq!(bed.events("job", asked), Vec::<serde_json::Value>::new());
    }
    bed.await_no_process();
    assert_eq!(bed.left_on_hosts(), [""; 0]);
}

#[test]
#[ignore = "needs sshd"]
fn with_dash_every_step_runs_once_through_fifty_faults() {
    patch_through_faults("/bin/dash");
}

#[test]
#[ignore = "needs sshd"]
fn with_bash_every_step_runs_once_through_fifty_faults() {
    patch_through_faults("/bin/bash");
}

#[test]
#[ignore = "needs sshd and BusyBox"]
fn with_busybox_every_step_runs_once_through_fifty_faults() {
    patch_through_faults("/bin/busybox");
}

#[test]
#[ignore = "needs sshd and PostgreSQL"]
fn a_second_server_with_another_spool_collects_what_the_first_started() {
    let (bed, sshd) = Bed::over_ssh(
        "members: [a]\neach: [{name: patch, ssh: 'act patch; echo 3 upgraded'}, {ssh: act next}]",
    );
    let database = Database::start("");
    let store = format!("--store '{}'", database.url(""));
    bed.move_to_host("first");
    let mut first = bed.serve(&store);
    bed.set_env("ROLLBOOK_TOKEN", &first.token);
    bed.stall("patch a");
    bed.ok(&first.remote("submit job.yaml --id job"));
    bed.await_line("patch a");
    first.kill();
    bed.kill_keepers();
    sshd.drop_connections();
    bed.move_to_host("second");
    let mut second = bed.serve(&store);
    bed.set_env("ROLLBOOK_TOKEN", &second.token);
    std::fs::remove_dir_all(bed.path("hosts/first")).unwrap();
    bed.unstall("patch a");
    bed.ok(&second.remote("wait job"));
    bed.saw("patch a, next a");
    bed.ok(&second.remote("logs job patch")).says("3 upgraded");
    second.stop();
    assert_eq!(bed.left_on_hosts(), [""; 0]);
}

#[test]
#[ignore = "needs sshd"]
fn a_link_that_goes_silent_during_the_key_exchange_is_made_again() {
    let (bed, sshd) = Bed::over_ssh("members: [a]\neach: [{ssh: act patch}]");
    let link = Relay::to_port(sshd.port);
    bed.write("ssh_config", &format!("Port {}\n{}", link.port, bed.read("ssh_config")));
    link.go_silent_at("curve25519-sha256");
    bed.spawn("run job.yaml").exits_within(PATIENCE * 2, 0);
    bed.saw("patch a");
    assert_eq!(sshd.connections(), 2);
}

/// The step says when it is ended. Its connection is dropped while it runs.
fn reconnected(options: &str) -> (Bed, Sshd, Process) {
    let (bed, sshd) = Bed::over_ssh(&format!(
        "members: [a]\neach: [{{ssh: 'trap \"act ended\" TERM; act patch', {options}}}]"
    ));
    let engine = bed.spawn_until("run job.yaml --id job", "patch a");
    let before = sshd.connections();
    sshd.drop_connections();
    until("a new connection", || sshd.connections() > before);
    (bed, sshd, engine)
}

#[test]
#[ignore = "needs sshd"]
fn status_shows_that_a_host_is_out_of_reach_until_it_is_back() {
    let (bed, sshd) = Bed::over_ssh("members: [a]\neach: [{ssh: 'echo begun; act patch'}]");
    let engine = bed.spawn_until("run job.yaml --id job", "patch a");
    let shows = |words: &str| {
        bed.await_status("job", words, |status| status["activity"].to_string().contains(words));
    };
    let (config, (_socket, closed)) = (bed.read("ssh_config"), closed_port());
    bed.write("ssh_config", &format!("Port {closed}\n{config}"));
    sshd.drop_connections();
    shows("reconnecting, while the step goes on there: ssh: connect to host");
    bed.write("ssh_config", &config);
    shows("begun");
    bed.unstall("patch a");
    engine.exits(0);
    bed.saw("patch a");
    assert!(!bed.ok("history job --json").stdout.contains("reconnecting"));
}

#[test]
#[ignore = "needs sshd"]
fn a_cancel_reaches_the_script_after_a_reconnection() {
    let (bed, _sshd, engine) = reconnected("");
    bed.ok("cancel job");
    engine.exits(1);
    bed.saw("patch a, ended a");
    bed.await_no_process();
    assert_eq!(bed.left_on_hosts(), [""; 0]);
}

#[test]
#[ignore = "needs sshd"]
fn a_timeout_reaches_the_script_after_a_reconnection() {
    let (bed, _sshd, engine) = reconnected("timeout: 8s");
    engine.exits(3).says("timed out after 8s");
    bed.saw("patch a, ended a");
    bed.await_no_process();
}

#[test]
#[ignore = "needs sshd"]
fn a_host_without_a_writable_folder_says_so_and_runs_nothing() {
    let (bed, _sshd) = Bed::over_ssh("members: [a]\neach: [{ssh: act patch}]");
    bed.write("full/mkdir", "#!/bin/sh\necho 'mkdir: Read-only file system' >&2; exit 1");
    assert!(bed.program("chmod", "+x full/mkdir").status().unwrap().success());
    bed.write(
        "login",
        &bed.read("login").replace("PATH='", &format!("PATH='{}:", bed.path("full").display())),
    );
    bed.exits(3, "run job.yaml").says("none of $TMPDIR, /tmp, /var/tmp and $HOME can be written to");
    bed.saw("");
}

#[test]
#[ignore = "needs sshd"]
fn a_members_steps_and_polls_share_one_connection() {
    let (bed, sshd) = Bed::over_ssh(
        "members: [a, b, c]\neach: [{ssh: act drain, release: act enable}, {ssh: act patch}]\nhealth: {ssh: 'true', count: 3, interval: 10ms}",
    );
    bed.ok("run job.yaml");
    assert_eq!(sshd.connections(), 3);
    bed.await_no_process();
}

#[test]
#[ignore = "needs sshd"]
fn sudo_keeps_the_variables_never_prompts_and_can_differ_by_step() {
    let (bed, _sshd) = Bed::over_ssh(
        r#"
        members: [a]
        params: {version: "2 'x'"}
        secrets: [TOKEN]
        sudo: true
        each:
          - {ssh: 'act "$AS_USER $PARAM_VERSION $TOKEN"', undo: 'act "undo as $AS_USER"'}
          - {ssh: 'act "$AS_USER"', sudo: postgres}
          - {ssh: 'act "${AS_USER:-login}"', sudo: false}
        "#,
    );
    bed.set_env("TOKEN", "swordfish");
    bed.ok("run job.yaml");
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    bed.saw("root 2 'x' swordfish a, postgres a, login a, undo as root a");
    bed.spoil("sudo");
    bed.exits(3, "run job.yaml").says("a password is required");
}

#[test]
#[ignore = "needs sshd"]
fn a_sudo_that_refuses_is_a_failure_and_never_a_checks_no() {
    let (bed, _sshd) = Bed::over_ssh(
        "members: [a, b]\nsudo: true\nonly_if: {ssh: test $MEMBER_ID = b}\non_failure: fail\neach: [{ssh: exit 126}]",
    );
    bed.exits(1, "run job.yaml").says("1 unchanged").says("exit status 126");
    bed.spoil("sudo");
    bed.exits(1, "run job.yaml --only a").says("`only_if` could not tell").says("a password is required");
}

#[test]
#[ignore = "needs sshd"]
fn a_step_that_empties_the_temporary_folder_has_its_result_and_its_timeout() {
    let (bed, _sshd) = Bed::over_ssh(
        "
        members: [a]
        each:
          - {name: clean, ssh: 'rm -r \"$TMPDIR\"/.rollbook-*; echo cleaned'}
          - {ssh: 'rm -r \"$TMPDIR\"/.rollbook-*; trap \"act ended\" TERM; act patch', timeout: 3s}
        ",
    );
    // With a wrapper at login, the script's shell does not lead its process group.
    bed.write("login", &(bed.read("login").replace("exec /bin/sh", "/bin/sh") + "; exit"));
    bed.stall("patch a");
    bed.exits(3, "run job.yaml").says("unknown outcome");
    bed.await_no_process();
    bed.saw("patch a, ended a");
    bed.ok("logs job clean").says("cleaned");
}
