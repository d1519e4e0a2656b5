//! `copy` and `script`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use crate::harness::*;

fn mode(bed: &Bed, name: &str) -> u32 {
    fs::metadata(bed.path(name)).unwrap().permissions().mode() & 0o7777
}

fn tree(bed: &Bed, folder: &str) -> String {
    let found = bed
        .program("sh", &format!("-c 'cd {folder} && find . -mindepth 1 | LC_ALL=C sort | xargs'"))
        .output()
        .unwrap();
    String::from_utf8(found.stdout).unwrap().trim().replace("./", "")
}

#[test]
#[ignore = "needs sshd"]
fn a_copy_is_exact_keeps_modes_and_its_rollback_restores_what_was_there() {
    let (bed, _sshd) = Bed::over_ssh(
        r#"
        members: [{id: a, port: 81}]
        secrets: [TOKEN]
        each:
          - copy: {from: blob, to: etc/blob, mode: "0750"}
          - copy: {from: conf, to: etc/app}
          - copy: {from: blob, to: etc/new/}
          - copy: {content: "port={{ member.port }} {{ secrets.TOKEN }}\n", to: "~/etc/it's $(a) secret"}
        "#,
    );
    let blob = Vec::from_iter((0..300_000).map(|number| (number % 251) as u8));
    fs::write(bed.path("blob"), &blob).unwrap();
    for (name, text) in [
        ("conf/main", "\u{feff}new\r\n"),
        ("conf/sub/empty", ""),
        ("remote/etc/app/main", "old"),
        ("remote/etc/app/other", "x"),
    ] {
        bed.write(name, text);
    }
    fs::set_permissions(bed.path("remote/etc/app/main"), Permissions::from_mode(0o440)).unwrap();
    bed.set_env("TOKEN", "swordfish");
    bed.ok("submit job.yaml --id job");
    // The run has the files as they were when it was submitted.
    bed.write("conf/main", "edited");
    bed.remove("blob");
    bed.ok("resume job");

    assert!(
        fs::read(bed.path("remote/etc/blob")).unwrap() == blob
            && fs::read(bed.path("remote/etc/new/blob")).unwrap() == blob
    );
    assert_eq!(bed.read("remote/etc/app/main"), "\u{feff}new\r\n");
    assert_eq!(bed.read("remote/etc/it's $(a) secret"), "port=81 swordfish\n");
    let modes = ["blob", "app/main", "app/sub/empty", "it's $(a) secret"]
        .map(|name| mode(&bed, &format!("remote/etc/{name}")));
    assert_eq!(modes, [0o750, 0o440, 0o644, 0o600]);
    bed.ok("history job --json").omits("swordfish").omits("\"files\"");

    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    assert_eq!(tree(&bed, "remote/etc"), "app app/main app/other");
    assert_eq!((&*bed.read("remote/etc/app/main"), mode(&bed, "remote/etc/app/main")), ("old", 0o440));
    assert_eq!(bed.left_on_hosts(), [""; 0]);
}

#[test]
#[ignore = "needs sshd"]
fn a_copy_says_what_it_has_changed_also_when_it_is_repeated_and_keeps_no_backup_of_the_rest() {
    let (bed, _sshd) = Bed::over_ssh(
        "members: [{id: a, port: 81}]\neach: [{name: conf, copy: {template: conf.j2, to: conf, mode: '0600'}}]",
    );
    bed.write("conf.j2", "port={{ member.port }}\r\n");
    bed.write("remote/conf", "port=81\n");
    // The first attempt is killed right after it has moved the file.
    bed.write(
        "mv/mv",
        "#!/bin/sh\n/bin/mv \"$@\"; if [ \"$1\" = -f ] && [ $ROLLBOOK_ATTEMPT = 1 ]; then kill -9 $PPID; fi",
    );
    fs::set_permissions(bed.path("mv/mv"), Permissions::from_mode(0o755)).unwrap();
    bed.write("login", &bed.read("login").replace("PATH='", &format!("PATH='{}:", bed.path("mv").display())));
    bed.ok("run job.yaml").says("started, attempt 2");
    bed.ok("logs job conf").says("changed /");
    bed.ok("run job.yaml");
    bed.ok("logs job conf").says("same /");
    assert_eq!(tree(&bed, "remote/.local/state/rollbook/backups").matches(".path").count(), 1);
}

#[test]
#[ignore = "needs sshd"]
fn a_copy_that_fails_changes_nothing() {
    let (bed, _sshd) = Bed::over_ssh("members: [a]\neach: [{copy: {from: conf, to: etc}}]");
    for name in ["conf/a", "conf/new/b", "conf/z", "remote/etc/a", "remote/etc/z/kept"] {
        bed.write(name, name);
    }
    bed.exits(3, "run job.yaml").says("etc/z is a folder");
    assert_eq!((&*tree(&bed, "remote/etc"), &*bed.read("remote/etc/a")), ("a z z/kept", "remote/etc/a"));
}

#[test]
#[ignore = "needs sshd"]
fn a_script_runs_by_its_own_first_line_with_the_steps_variables_also_from_a_server() {
    let (bed, _sshd) = Bed::over_ssh(
        "members: {file: inventory}\nparams: {version: 2}\nsudo: app\neach: [{name: patch, script: [bin/patch.py, 'two words']}, {copy: {from: conf, to: etc}}]",
    );
    bed.write("inventory/hosts", "[web]\na");
    bed.write("inventory/group_vars/web/main.yml", "zone: north");
    bed.write("conf/sub/file", "text");
    let script = "import os, sys\nprint(sys.argv[1:], *map(os.getenv, ['PARAM_VERSION', 'MEMBER_ZONE', 'AS_USER']), repr(sys.stdin.read()))";
    bed.write("bin/patch.py", &format!("#!/usr/bin/env python3\n{script}"));
    let mut server = bed.serve("");
    bed.ok(&server.remote("run job.yaml"));
    bed.ok("logs job patch").says("['two words'] 2 north app ''");
    assert_eq!(bed.read("remote/etc/sub/file"), "text");
    server.stop();
    assert_eq!(bed.left_on_hosts(), [""; 0]);
}

#[test]
fn a_script_that_could_not_run_is_refused_with_the_cause() {
    let bed = Bed::with("kind: rolling-update\nmembers: [a]\neach: [{script: patch.sh}]");
    bed.exits(2, "validate job.yaml").says("cannot read patch.sh");
    for (text, cause) in [
        ("echo hi", "no `#!` line"),
        ("#!/bin/sh\r\necho hi\r\n", "Windows line endings"),
        ("\u{feff}#!/bin/sh\n", "byte-order mark"),
    ] {
        bed.write("patch.sh", text);
        bed.exits(2, "validate job.yaml").says(cause);
    }
}
