//! `files`: they are stored with a run, and its commands run in a private copy of them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use rand::Rng;
use serde_json::json;

use crate::harness::*;

const GATED: &str = "
    kind: workflow
    name: job
    files: [scripts/, app.conf]
    steps:
      - approve: Go on?
      - {run: scripts/deploy, undo: scripts/deploy back}
    ";

fn write_script(bed: &Bed, name: &str, text: &str) {
    bed.write(name, &format!("#!/bin/sh -e\n{text}\n"));
    fs::set_permissions(bed.path(name), Permissions::from_mode(0o750)).unwrap();
}

/// Writes a checkout whose script says which version it is, and what its config file has.
fn check_out(bed: &Bed, folder: &str, definition: &str, version: &str) {
    bed.write(&format!("{folder}/job.yaml"), definition);
    bed.write(&format!("{folder}/app.conf"), "port=80");
    write_script(bed, &format!("{folder}/scripts/deploy"), &format!("act {version} $(cat app.conf) $1"));
}

fn remove_folder(bed: &Bed, folder: &str) {
    fs::remove_dir_all(bed.path(folder)).unwrap();
}

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| bytes_in(&entry.unwrap().path())).sum(),
        Err(_) => path.symlink_metadata().unwrap().len(),
    }
}

fn copies(bed: &Bed) -> usize {
    fs::read_dir(bed.path("store/copies")).map_or(0, Iterator::count)
}

fn write_noise(bed: &Bed, name: &str, length: usize) {
    let mut bytes = vec![0; length];
    seeded().fill_bytes(&mut bytes);
    bed.touch(name);
    fs::write(bed.path(name), bytes).unwrap();
}

#[test]
fn a_run_and_its_rollback_use_the_scripts_that_were_submitted() {
    let bed = Bed::new();
    check_out(&bed, "ci", GATED, "reviewed");
    bed.exits(3, "run ci/job.yaml --id r");
    check_out(&bed, "ci", GATED, "edited");
    bed.exits(2, "run ci/job.yaml --id r").says("exists with another definition");
    bed.exits(2, "resume r --dir ci").says("takes no --dir");
    bed.exits(2, "run ci/job.yaml --dir ci").says("leave out --dir");
    remove_folder(&bed, "ci");
    bed.ok("approve r");
    bed.ok("resume r");
    assert_eq!(copies(&bed), 0);
    bed.ok("rollback r --yes");
    bed.exits(1, "resume r");
    bed.exits(3, "rerun r --id again");
    bed.ok("approve again");
    bed.ok("resume again");
    bed.saw("reviewed port=80, reviewed port=80 back, reviewed port=80");
}

#[test]
fn a_retried_job_is_the_same_run_from_any_checkout_unless_a_mode_differs() {
    let bed = Bed::new();
    for folder in ["first", "second", "third"] {
        check_out(&bed, folder, &GATED.replace("    name: job\n", ""), "v1");
    }
    fs::set_permissions(bed.path("third/app.conf"), Permissions::from_mode(0o600)).unwrap();
    bed.exits(3, "run first/job.yaml --id r");
    bed.ok("approve r");
    bed.exits(2, "run third/job.yaml --id r").says("exists with another definition");
    bed.ok("run second/job.yaml --id r");
    bed.saw("v1 port=80");
}

#[test]
fn the_copy_has_bytes_and_modes_is_private_to_its_run_and_lasts_from_step_to_step() {
    let bed = Bed::workflow(
        r#"
        files: [data, link]
        steps:
          - run: cmp data/noise "$BED/data/noise"; cmp link data/noise; test ! -e data/.git; test ! -e job.yaml
          - run: act $(stat -c %a data/noise data/deep/tool); test ! -e note; echo kept > note
          - approve: Go on?
          - use: lib/child.yaml
        "#,
    );
    bed.write("lib/child.yaml", "kind: workflow\nfiles: own\nsteps: [{run: act $(cat own ../note)}]");
    bed.write("lib/own", "child\n");
    bed.write("data/.git/config", "credentials");
    write_noise(&bed, "data/noise", 70_000);
    write_script(&bed, "data/deep/tool", "true");
    fs::set_permissions(bed.path("data/noise"), Permissions::from_mode(0o4600)).unwrap();
    symlink("data/noise", bed.path("link")).unwrap();
    let server = bed.serve("");
    bed.exits(3, "run job.yaml --id local");
    bed.exits(3, &server.remote("run job.yaml --id remote"));
    assert_eq!(copies(&bed), 2);
    bed.ok("approve remote");
    bed.ok("cancel local");
    bed.await_state("remote", "succeeded");
    bed.saw("600 750, 600 750, child kept");
    until("the copies to go", || copies(&bed) == 0);
}

#[test]
fn what_would_leave_the_folder_or_be_missed_later_is_refused() {
    let bed = Bed::new();
    bed.write("outside/secret", "x");
    bed.write("outside/child.yaml", "kind: workflow\nsteps: [{run: act}]");
    bed.write("ci/with-files.yaml", "kind: workflow\nfiles: []\nsteps: [{run: act}]");
    bed.write("ci/linked/own", "x");
    write_script(&bed, "ci/undo.sh", "true");
    symlink("../../outside/secret", bed.path("ci/linked/away")).unwrap();
    symlink("../outside", bed.path("ci/door")).unwrap();
    fs::create_dir_all(bed.path("ci/empty")).unwrap();
    fs::create_dir_all(bed.path("ci/loop")).unwrap();
    symlink(".", bed.path("ci/loop/again")).unwrap();
    assert!(bed.program("mkfifo", "ci/pipe").status().unwrap().success());
    fs::File::create(bed.path("ci/large")).unwrap().set_len((16 << 20) + 1).unwrap();
    for (name, text) in
        [("marked", "\u{feff}#!/bin/sh -e\n"), ("windows", "#!/bin/sh -e\r\n"), ("revert", "")]
    {
        write_script(&bed, &format!("ci/bin/{name}"), "");
        fs::write(bed.path(format!("ci/bin/{name}")), text).unwrap();
    }
    bed.write("ci/bin/plain", "#!/bin/sh\n");
    let step = "steps: [{run: act}]";
    let undo = |command: &str| format!("files: [bin, undo.sh]\nsteps: [{{run: act, undo: {command}}}]");
    for (fields, words) in [
        (undo("bin/marked"), "byte-order mark"),
        (undo("sh bin/windows"), "Windows line endings"),
        (undo("bin/plain"), "chmod +x bin/plain"),
        (undo("bin/revrt now"), "did you mean `revert`?"),
        (undo("./udno.sh"), "did you mean `undo.sh`?"),
        (format!("files: [../outside/secret]\n{step}"), "not a relative path within"),
        (format!("files: [{}]\n{step}", bed.path("ci/undo.sh").display()), "not a relative path within"),
        (format!("files: [linked]\n{step}"), "leads through a link"),
        (format!("files: [door/secret]\n{step}"), "leads through a link"),
        (format!("files: [door/../outside/secret]\n{step}"), "leads through a link"),
        (format!("files: [loop]\n{step}"), "nested over"),
        (format!("files: [pipe]\n{step}"), "not a regular file"),
        (format!("files: [empty]\n{step}"), "has no files"),
        (format!("files: [absent]\n{step}"), "absent cannot be read"),
        (format!("files: [large]\n{step}"), "over 16 MiB"),
        ("files: []\nsteps: [{use: ../outside/child.yaml}]".into(), "must be within"),
        ("steps: [{use: with-files.yaml}]".into(), "the definition that is run has none"),
        ("files: []\nsteps: [{run: act, undo: ./undo.sh now}]".into(), "needs undo.sh"),
        ("files: []\nsteps: [{run: [sh, -e, undo.sh]}]".into(), "needs undo.sh"),
    ] {
        bed.write("ci/job.yaml", &format!("kind: workflow\n{fields}"));
        bed.exits(2, "run ci/job.yaml").says(words).says(".yaml:");
    }
    for command in
        ["chmod +x bin/plain && bin/plain", "'if command -v bin/optional; then act; fi'", "./built"]
    {
        bed.write("ci/job.yaml", &format!("kind: workflow\n{}", undo(command)));
        bed.ok("validate ci/job.yaml");
    }
    let server = bed.serve("");
    for path in ["../x", "/etc/passwd", "a/../../x"] {
        let files = json!({"j": format!("kind: workflow\nfiles: ['{path}']\n{step}"), path: "x"});
        server.api().post("runs", &json!({"file": "j", "files": files})).is(422);
    }
    bed.saw("");
}

#[test]
fn a_file_with_the_value_of_a_secret_is_not_stored() {
    let bed = Bed::workflow("secrets: [KEY]\nfiles: [conf]\nsteps: [{run: act}]");
    let server = bed.serve("");
    bed.set_env("KEY", "s3cret-value-42");
    bed.write("conf/.env", "KEY=s3cret-value-42\n");
    for command in ["run job.yaml".into(), server.remote("submit job.yaml")] {
        bed.exits(2, &command).says("conf/.env has the value of the secret KEY").omits("s3cret-value-42");
    }
    bed.write("conf/.env", &server.token);
    bed.set_env("ROLLBOOK_TOKEN", &server.token);
    bed.exits(2, &server.remote("submit job.yaml")).says("secret ROLLBOOK_TOKEN");
    assert!(!bed.ok("store export").stdout.contains("blob/"));
}

#[test]
fn many_runs_store_their_files_once_and_a_prune_frees_those_that_no_run_needs() {
    const RUNS: u64 = 30;
    let bed = Bed::workflow("files: [data]\nsteps: [{run: 'test -s data/0'}]");
    (0..100).for_each(|number| write_noise(&bed, &format!("data/{number}"), 10_000));
    bed.write(
        "kept.yaml",
        "kind: workflow\nfiles: [data/0]\nsteps: [{approve: Go?}, {run: cmp data/0 $BED/data/0}]",
    );
    (0..RUNS).for_each(|_| drop(bed.ok("run job.yaml")));
    bed.exits(3, "run kept.yaml");
    let log = || bytes_in(&bed.path("store/log"));
    assert!((1_000_000..1_050_000 + RUNS * 4000).contains(&log()), "{}", log());
    bed.ok("store check");
    bed.ok("store prune --older-than 0s");
    assert!(log() < 40_000, "{}", log());
    bed.ok("approve kept");
    bed.ok("resume kept");
    bed.ok("run job.yaml");
    bed.ok("store check");
}

#[test]
fn files_go_with_an_export_and_outlast_the_index() {
    let bed = Bed::new();
    check_out(&bed, "ci", GATED, "v1");
    bed.exits(3, "run ci/job.yaml --id r");
    remove_folder(&bed, "ci");
    remove_folder(&bed, "store/index");
    bed.write("backup", &bed.ok("store export").stdout);
    let mut import = bed.command("store import --store restored");
    import.stdin(fs::File::open(bed.path("backup")).unwrap());
    Process::start(&bed, import).exits(0);
    bed.ok("store prune --older-than 0s --store restored");
    bed.ok("approve r --store restored");
    bed.ok("resume r --store restored");
    bed.saw("v1 port=80");
}

#[test]
fn a_budget_and_a_schedule_need_no_checkout() {
    let bed = Bed::roll("members: [a]");
    let budget = "kind: budget\nname: db\nfiles: allow\nmembers: [a, b]\nallow: {run: ./allow}";
    bed.write("ci/db.yaml", budget);
    write_script(&bed, "ci/allow", "act allowed");
    bed.write("ci/tick.yaml", "kind: workflow\nschedule: '* * * * * *'\nfiles: tick\nsteps: [{run: ./tick}]");
    write_script(&bed, "ci/tick", "act tick");
    bed.ok("submit ci/db.yaml");
    let kept = copies(&bed);
    bed.ok("submit ci/db.yaml");
    bed.ok("plan ci/db.yaml");
    assert_eq!(copies(&bed), kept);
    bed.ok("submit ci/tick.yaml");
    remove_folder(&bed, "ci");
    bed.ok("store prune --older-than 0s");
    bed.ok("run job.yaml");
    bed.ledger().assert_order("allowed a", "drain a");
    let _server = bed.serve("");
    bed.await_line("tick");
}

#[test]
fn a_withdrawal_uses_the_files_of_a_sync_whose_run_is_pruned() {
    let bed = Bed::new();
    let sync = "
        kind: enrollment-sync
        name: lb
        brakes: {min_members: 0}
        files: [lb]
        members: [a]
        target: {commands: {list: ./lb list, create: ./lb add, destroy: ./lb remove}, settle: 0s}
        ";
    bed.write("ci/lb.yaml", sync);
    let cases = "list) cat $BED/entries;; add) act add >&2; echo a | tee $BED/entries;; *) act remove; : >$BED/entries";
    write_script(&bed, "ci/lb", &format!("case $1 in {cases}; esac"));
    bed.touch("entries");
    bed.ok("run ci/lb.yaml --once");
    remove_folder(&bed, "ci");
    bed.ok("store prune --older-than 0s").says("1");
    bed.write("roll.yaml", "kind: rolling-update\nmembers: [a]\neach: [{withdraw: lb}, {run: act patch}]");
    bed.ok("run roll.yaml");
    bed.saw("add a, remove a, patch a, add a");
    assert_eq!(copies(&bed), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_submits_and_leaves_another_token_approves_and_a_second_server_finishes_and_rolls_back() {
    let (bed, database) = (Bed::new(), Database::start(""));
    let definition = "
        kind: rolling-update
        files: [scripts/, app.conf]
        members: [a, b, c]
        around: [{approve: {question: Deploy?, not_submitter: true}}]
        each: [{run: scripts/deploy, undo: scripts/deploy back, on_unknown: {probe: 'true'}}]
        ";
    check_out(&bed, "ci", definition, "v2");
    bed.write("tokens", "ci submit ci-0123456789abcdef\nana operate ana-0123456789abcdef");
    let arguments = format!("--tokens tokens --store '{}'", database.url("lease_seconds=2"));
    bed.move_to_host("first");
    let mut first = bed.serve(&arguments);
    // The folder that the request names has never existed on either server.
    let file = |name: &str| bed.read(&format!("ci/{name}"));
    let files = json!({"job.yaml": file("job.yaml"), "app.conf": file("app.conf"), "scripts/deploy": file("scripts/deploy")});
    let request = json!({"id": "r", "file": "job.yaml", "files": files, "folder": "/builds/job-17"});
    first.api().bearing("ci-0123456789abcdef").post("runs", &request).is(201);
    remove_folder(&bed, "ci");

    bed.set_env("ROLLBOOK_TOKEN", "ci-0123456789abcdef");
    bed.exits(3, &first.remote("wait r"));
    bed.exits(2, &first.remote("approve r")).says("ci submitted this run");
    bed.set_env("ROLLBOOK_TOKEN", "ana-0123456789abcdef");
    bed.stall("v2 port=80 b");
    bed.ok(&first.remote("approve r"));
    bed.await_line("v2 port=80 b");
    first.kill();
    bed.unstall("v2 port=80 b");

    bed.move_to_host("second");
    let second = bed.serve(&arguments);
    bed.ok(&second.remote("wait r"));
    bed.ok(&second.remote("rollback r --yes"));
    bed.exits(1, &second.remote("wait r")).says("rolled-back");
    bed.saw(
        "v2 port=80 a, v2 port=80 b, v2 port=80 c, v2 port=80 back c, v2 port=80 back b, v2 port=80 back a",
    );
    let store = format!("--store '{}'", database.url(""));
    bed.ok(&format!("store check {store}"));
    assert!(bed.ok(&format!("store export {store}")).stdout.contains("cG9ydD04MA=="));
    bed.ok(&format!("store prune --older-than 0s {store}"));
    assert!(!bed.ok(&format!("store export {store}")).stdout.contains("blob/"));
}

#[test]
#[ignore = "needs sshd"]
fn a_copied_folder_is_stored_once_and_reaches_its_host_after_the_checkout_has_changed() {
    let (bed, _sshd) =
        Bed::over_ssh("members: [a]\naround: [{approve: Go?}]\neach: [{copy: {from: data, to: got}}]");
    (0..50).for_each(|number| write_noise(&bed, &format!("data/{number}"), 10_000));
    let first = fs::read(bed.path("data/0")).unwrap();
    for run in 0..10 {
        bed.ok(&format!("submit job.yaml --supersede --id r{run}"));
    }
    assert!(bytes_in(&bed.path("store/log")) < 600_000);
    remove_folder(&bed, "data");
    bed.exits(3, "resume r9");
    bed.ok("approve r9");
    bed.ok("resume r9");
    assert_eq!(fs::read(bed.path("remote/got/0")).unwrap(), first);
}
