//! A stopped process, a reader that has stopped reading, and a store that cannot be written.

use std::{io::Read, os::unix::fs::PermissionsExt};

use crate::harness::*;

#[test]
fn a_stopped_process_holds_up_only_its_own_run() {
    let bed = Bed::roll("members: [a, b]");
    bed.write("first.yaml", "kind: workflow\nsteps: [{run: act first}, {run: act last}]");
    let holder = bed.spawn_until("run first.yaml", "first");
    let roll = bed.spawn_until("run job.yaml", "patch a");
    holder.signal(Signal::STOP);
    bed.unstall("patch a");
    roll.exits(0);
    bed.unstall("first");
    until("the stopped run to go on", || {
        holder.signal(Signal::CONT);
        bed.ledger().count("last") > 0
    });
    holder.exits(0);
    bed.saw("first, drain a, patch a, enable a, drain b, patch b, enable b, last");
}

#[test]
fn a_stopped_process_keeps_no_place_in_the_queue_for_a_fleet() {
    let bed = Bed::roll("members: [a]");
    let holder = bed.spawn_until("run job.yaml --id holder --set version=1", "patch a");
    let waiters = [2, 3].map(|version| {
        let waiter = bed.spawn(&format!("run job.yaml --id v{version} --set version={version}"));
        bed.await_event(&format!("v{version}"), "fleet_busy");
        waiter
    });
    let [stopped, last] = waiters;
    stopped.signal(Signal::STOP);
    bed.unstall("patch a");
    holder.exits(0);
    last.exits(0);
    stopped.signal(Signal::CONT);
    stopped.exits(3).says("run v3 was submitted later");
    assert_eq!(bed.read("a.version"), "3\n");
}

#[test]
fn a_roll_goes_on_while_nothing_reads_its_output() {
    let members: Vec<String> = (0..400).map(|number| format!("{}-{number}", "long".repeat(20))).collect();
    let bed = Bed::with(&format!("kind: rolling-update\nmembers: {members:?}\neach: [{{sleep: 1ms}}]"));
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut run =
        bed.command("run job.yaml").stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    bed.await_state("job", "succeeded");
    let mut output = String::new();
    reader.read_to_string(&mut output).unwrap();
    assert!(run.wait().unwrap().success());
    assert!(output.len() > 100_000 && output.ends_with("members 400 succeeded\n"), "{}", output.len());
}

#[test]
fn commands_that_store_no_run_make_no_store() {
    let bed = Bed::roll("members: [a]");
    bed.ok("list").says("There is no store in");
    for (code, command) in [
        (0, "plan job.yaml"),
        (0, "resume --all"),
        (0, "store prune"),
        (2, "status job"),
        (2, "history job"),
        (2, "cancel job"),
        (4, "store check"),
    ] {
        bed.exits(code, command);
    }
    assert!(!bed.path("store").exists());
}

#[test]
fn a_store_that_cannot_be_written_can_be_read() {
    let bed = Bed::roll("members: [a]");
    bed.ok("run job.yaml");
    bed.await_no_process();
    // Root may write anywhere, so the commands run without that privilege.
    let rollbook = |code, arguments: &str| {
        let program = bed.command("").get_program().to_str().unwrap().to_owned();
        let unprivileged = format!("--bounding-set=-dac_override '{program}' {arguments}");
        let is_root = rustix::process::getuid().is_root();
        Process::start(
            &bed,
            if is_root { bed.program("setpriv", &unprivileged) } else { bed.command(arguments) },
        )
        .exits(code)
    };
    let chmod = |mode: &str| Process::start(&bed, bed.program("chmod", &format!("-R {mode} store"))).exits(0);
    chmod("a-w");
    assert_eq!(std::fs::metadata(bed.path("store")).unwrap().permissions().mode() & 0o222, 0);
    rollbook(0, "status job").says("succeeded");
    for command in
        ["list", "history job", "logs job patch", "graph job", "plan job.yaml", "store export", "store check"]
    {
        rollbook(0, command);
    }
    rollbook(4, "run job.yaml").says("read-only");
    chmod("u+w");
    assert_eq!(bed.ledger().members("patch"), "a");
}
