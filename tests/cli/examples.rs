//! The files in `examples/`, used as the README uses them.

use std::fs;

use crate::harness::*;

fn bed() -> Bed {
    let bed = Bed::new();
    std::os::unix::fs::symlink(format!("{CHECKOUT}/examples"), bed.path("examples")).unwrap();
    bed.set_env("FLEET_STATE", bed.path("fleet").to_str().unwrap());
    bed.set_env("FLEET_PAUSE", "0");
    bed
}

#[track_caller]
fn assert_upgraded_once(bed: &Bed, version: u32) {
    let log = bed.read("fleet/log");
    for server in (1..=6).map(|number| format!("web-{number} ")) {
        let changes: Vec<_> = log.lines().filter_map(|line| line.strip_prefix(&server)).collect();
        let install = format!("has version {version}");
        assert_eq!(changes, ["is out of the load balancer", &install, "is back in the load balancer"]);
    }
}

#[test]
fn every_example_is_valid() {
    let bed = bed();
    let (mut files, mut unread) = (Vec::new(), vec![bed.path("examples")]);
    while let Some(path) = unread.pop() {
        match fs::read_dir(&path) {
            Ok(folder) => unread.extend(folder.map(|file| file.unwrap().path())),
            Err(_) => files.push(path),
        }
    }
    files.retain(|file| file.extension().is_some_and(|end| end == "yaml"));
    // These are for kubectl, and the tests on a control plane apply them.
    files.retain(|file| !["rbac.yaml", "-job.yaml"].iter().any(|end| file.to_string_lossy().ends_with(end)));
    assert!(files.len() >= 5);
    for file in files {
        let required = if file.ends_with("runbooks/deploy.yaml") { "--set version=2.0" } else { "" };
        bed.ok(&format!("validate '{}' {required}", file.display()));
    }
}

#[test]
fn the_quickstart_rolls_its_fleet_and_leaves_no_process() {
    let bed = bed();
    bed.ok("run examples/quickstart.yaml").says("succeeded");
    assert_upgraded_once(&bed, 2);
    bed.await_no_process();
}

#[test]
fn the_quickstart_is_killed_resumed_and_read_back() {
    let bed = bed();
    bed.set_env("FLEET_PAUSE", "0.2");
    let run = bed.spawn("run examples/quickstart.yaml --set version=3");
    until("the canary's upgrade", || bed.read("fleet/log").contains("web-1 has version 3"));
    run.kill();
    bed.ok("status quickstart").says("interrupted").says("web-1").says("rollbook resume quickstart");
    bed.set_env("FLEET_PAUSE", "0");
    bed.ok("resume quickstart");
    bed.ok("history quickstart").says("resumed").says("web-6");
    assert_upgraded_once(&bed, 3);
    bed.await_no_process();
}

#[test]
fn the_release_example_asks_and_then_rolls_with_alerts_muted() {
    let bed = bed();
    bed.exits(3, "run examples/release.yaml").says("Are the dashboards clean?");
    bed.ok("approve release");
    bed.ok("resume release");
    assert_upgraded_once(&bed, 3);
    let log = bed.read("fleet/log");
    assert!(log.starts_with("alerts are muted\n") && log.ends_with("alerts are back on\n"), "{log}");
}

#[test]
fn the_zones_example_takes_the_primary_last() {
    let bed = bed();
    bed.ok("run examples/zones.yaml");
    let log = bed.read("fleet/log");
    assert_eq!(log.lines().count(), 8);
    assert!(log.ends_with("db-1 has version 2\nalerts are back on\n"), "{log}");
}
