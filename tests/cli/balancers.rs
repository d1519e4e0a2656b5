//! Groups and syncs behind a real HAProxy.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rand::RngExt;
use serde_json::json;

use crate::harness::*;

/// The answers that twelve requests get, which reach each of six servers.
fn versions(balancer: &Balancer) -> Vec<String> {
    BTreeSet::from_iter((0..12).map(|_| get(balancer.port).unwrap())).into_iter().collect()
}

#[test]
#[ignore = "needs haproxy"]
fn the_web_example_rolls_through_ten_kills_and_a_bad_version_without_a_failed_request() {
    let (bed, mut random) = (Bed::new(), seeded());
    std::os::unix::fs::symlink(format!("{CHECKOUT}/examples/web"), bed.path("web")).unwrap();
    let balancer = Balancer::start(&bed);
    let servers = || bed.running("haproxy") - 1;
    let start_sync = || bed.spawn(&format!("run web/sync.yaml --set socket={}", balancer.socket.display()));
    bed.ok("run web/servers.yaml");
    let mut sync = start_sync();
    until("six servers in the balancer", || balancer.serving().split(' ').count() == 6);
    assert_eq!(versions(&balancer), ["version 1"]);

    let ((loading, stop), port) = (mpsc::channel::<()>(), balancer.port);
    let load = thread::spawn(move || {
        let is_wanted =
            |_: &()| stop.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout);
        let answers = std::iter::repeat(()).take_while(is_wanted).map(|()| get(port));
        answers
            .map(|answer| answer.unwrap_or_else(|error| format!("failed: {error}")))
            .collect::<BTreeSet<_>>()
    });

    let mut roll = bed.spawn("run web/servers.yaml --id v2 --set version=2");
    bed.await_status("v2", "to exist", |_| true);
    for kill in 0..10 {
        thread::sleep(Duration::from_millis(random.random_range(50..450)));
        roll.kill();
        if kill % 2 == 0 {
            sync.kill();
            sync = start_sync();
        }
        assert!(servers() <= 8);
        roll = bed.spawn("resume v2");
    }
    roll.exits(0);
    let second = balancer.serving();
    assert_eq!((servers(), second.split(' ').count()), (6, 6));
    assert_eq!(versions(&balancer), ["version 2"]);

    bed.exits(3, "run web/servers.yaml --set version=3");
    assert_eq!((servers(), &balancer.serving()), (7, &second));
    bed.ok("rollback web --yes");
    bed.exits(1, "resume web");
    assert_eq!((servers(), &balancer.serving()), (6, &second));

    drop(loading);
    assert_eq!(Vec::from_iter(load.join().unwrap()), ["version 1", "version 2"]);

    bed.ok(&format!("destroy web/sync.yaml --yes --set socket={}", balancer.socket.display()));
    bed.ok("destroy web/servers.yaml --yes");
    assert_eq!((servers(), &*balancer.serving()), (0, ""));
}

/// A balancer, and a sync `job` that has put the servers a and b in it.
fn enrolled() -> (Bed, Balancer) {
    let (bed, web) = (Bed::new(), Web::start(|_, _| Some((200, "hello"))));
    let balancer = Balancer::start(&bed);
    let sync = json!({
        "kind": "enrollment-sync",
        "members": [{"id": "a", "address": web.address}, {"id": "b", "address": web.address}],
        "target": {"haproxy": {"socket": balancer.socket, "backend": "web", "options": "check inter 100ms"}},
        "every": "100ms",
    });
    bed.write("job.yaml", &sync.to_string());
    bed.ok("run job.yaml --once");
    assert_eq!(balancer.serving(), "a b");
    (bed, balancer)
}

#[test]
#[ignore = "needs haproxy"]
fn the_servers_come_back_after_a_reload() {
    let (bed, mut balancer) = enrolled();
    let _sync = bed.spawn("run job.yaml");
    for _ in 0..2 {
        balancer.reload(&bed);
        until("the servers to come back", || balancer.serving() == "a b");
        assert_eq!(get(balancer.port).unwrap(), "hello");
    }
}

#[test]
#[ignore = "needs haproxy"]
fn a_withdrawn_host_that_a_reload_brought_back_is_withdrawn_again_before_its_next_step() {
    for is_running in [false, true] {
        let (bed, mut balancer) = enrolled();
        let _sync = is_running.then(|| bed.spawn("run job.yaml"));
        let each = "[{withdraw: job}, {run: act patch}, {run: act restart}]";
        bed.write("roll.yaml", &format!("kind: rolling-update\nmembers: [a]\neach: {each}"));
        let roll = bed.spawn_until("run roll.yaml", "patch a");
        assert_eq!(balancer.serving(), "b");

        balancer.reload(&bed);
        bed.ok("run job.yaml --once");
        assert_eq!(balancer.serving(), "b");

        // A reload also brings back the servers that the config file names.
        let (_socket, port) = closed_port();
        balancer.ask(&format!("add server web/a 127.0.0.1:{port}; enable server web/a")).unwrap();
        assert!(is_running || balancer.serving() == "a b");
        bed.stall("restart a");
        bed.unstall("patch a");
        bed.await_line("restart a");
        assert_eq!(balancer.serving(), "b");
        bed.unstall("restart a");
        roll.exits(0);
        assert_eq!(balancer.serving(), "a b");
    }
}

#[test]
#[ignore = "needs haproxy"]
fn the_last_server_that_is_up_is_not_withdrawn() {
    let (bed, balancer) = enrolled();
    let (_socket, port) = closed_port();
    balancer.ask(&format!("set server web/b check-port {port}")).unwrap();
    until("b to fail its check", || balancer.serving() == "a");
    bed.write("roll.yaml", "kind: rolling-update\nmembers: [a]\neach: [{withdraw: job}, {run: act patch}]");
    bed.exits(3, "run roll.yaml").says("leave 0 healthy and 1 unhealthy");
    assert_eq!(get(balancer.port).unwrap(), "hello");
}

#[test]
#[ignore = "needs haproxy"]
fn a_server_that_a_person_put_in_maintenance_stays_there() {
    for order in ["disable server web/a", "set server web/a state drain"] {
        let (bed, balancer) = enrolled();
        balancer.ask(order).unwrap();
        bed.ok("run job.yaml --once");
        bed.ok("status job").says("in maintenance");
        bed.write(
            "roll.yaml",
            "kind: rolling-update\nmembers: [a]\neach: [{withdraw: job}, {run: act patch}]",
        );
        bed.ok("run roll.yaml");
        let mut without_a: serde_json::Value = serde_json::from_str(&bed.read("job.yaml")).unwrap();
        without_a["members"].as_array_mut().unwrap().remove(0);
        bed.write("gap/job.yaml", &without_a.to_string());
        bed.ok("run gap/job.yaml --once --dir .");
        bed.ok("run job.yaml --once");
        assert_eq!(balancer.serving(), "b");
    }
}

#[test]
#[ignore = "needs haproxy"]
fn the_last_good_servers_come_back_after_a_reload_while_the_source_is_down() {
    let (bed, mut balancer) = enrolled();
    let mut sync: serde_json::Value = serde_json::from_str(&bed.read("job.yaml")).unwrap();
    bed.write("members", &std::mem::replace(&mut sync["members"], json!({"run": "cat members"})).to_string());
    bed.write("job.yaml", &sync.to_string());
    bed.remove("members");
    let _sync = bed.spawn("run job.yaml");
    bed.await_status("job", "a fault", |status| status.mentions("degraded"));
    for _ in 0..2 {
        balancer.reload(&bed);
        until("the servers to come back", || balancer.serving() == "a b");
    }
    bed.await_status("job", "the fault to stay", |status| status.mentions("could not be listed"));
}
