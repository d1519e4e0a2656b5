//! `docs/guides/patch-hosts.md`: 24 hosts over sshd and behind HAProxy, one dead, and a controlling machine that is lost.

use std::{
    fs::{self, File},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use super::Guide;
use crate::harness::*;

/// The example's lab, on a loopback network that no other test has. It outlives the bed's processes.
struct Lab<'a> {
    guide: &'a Guide,
    front: String,
}

impl<'a> Lab<'a> {
    fn up(guide: &'a Guide) -> Self {
        let network = format!("127.{}.{}.", rand::random::<u8>().max(1), rand::random::<u8>());
        guide.write("hosts.csv", &guide.read("hosts.csv").replace("127.0.24.", &network));
        guide.set_env("LAB_PAUSE", "0");
        let lab = Self { guide, front: format!("{network}254:8180") };
        let mut up = guide.shell("./lab up");
        up.env_remove("BED");
        Process::start(guide, up).exits(0).says(&lab.front);
        lab
    }

    /// The numbers of the hosts that did this, in order.
    fn hosts_that(&self, did: &str) -> Vec<usize> {
        let log = self.guide.read(".lab/log");
        log.lines().filter(|line| line.contains(did)).map(|line| line[4..6].parse().unwrap()).collect()
    }
}

impl Drop for Lab<'_> {
    fn drop(&mut self) {
        drop(self.guide.shell("./lab down").status());
    }
}

fn rack(host: usize) -> usize {
    (host - 1) % 3
}

#[test]
#[ignore = "needs sshd, HAProxy and socat"]
fn every_live_host_reboots_once_and_no_request_fails() {
    let guide = Guide::open("patch-hosts");
    guide.quotes("patch.yaml");
    assert!(guide.read("patch.yaml").lines().count() <= 15);
    let lab = Lab::up(&guide);
    guide.enter(0, "rollbook plan patch.yaml", &["members 24, max_unavailable 6", "down: GET http:"]);
    guide.enter(0, "./lab mirror down", &[]);
    let stopped = [
        "march waiting",
        "E: Failed to fetch libc6.deb",
        "march waiting: members 23 failed, 1 unchanged",
        "port 22: No route to host (for",
        "rollbook skip march --member web-11",
    ];
    guide.enter(3, "rollbook run patch.yaml --id march", &stopped);
    guide.exits(2, "run patch.yaml").says("rollbook resume march");
    guide.ok("history march").omits("drain");
    guide.enter(0, "rollbook skip march --member web-11 --reason 'dead disk'", &["Recorded"]);
    guide.enter(0, "./lab mirror up", &[]);
    guide.enter(0, "rollbook retry march --all", &["Recorded"]);

    let ((going, stop), front) = (mpsc::channel::<()>(), lab.front.clone());
    let client = thread::spawn(move || {
        let mut answers = Vec::new();
        while stop.recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
            answers.push(get_from(front.as_str()));
        }
        answers
    });

    // The second rack's upgrades wait for dpkg's lock, and that is when the machine is lost.
    let lock = |host: usize| {
        let file = File::create(guide.path(format!(".lab/dpkg/web-{host:02}"))).unwrap();
        file.lock().unwrap();
        file
    };
    let locks: Vec<File> = (1..=24).filter(|&host| rack(host) == 1).map(lock).collect();
    let engine = guide.begin("rollbook resume march");
    within(PATIENCE * 3, "six upgrades in the second rack", || lab.hosts_that("upgrades").len() == 8 + 6);

    guide.kill_everything();
    drop((engine, locks));
    fs::remove_dir_all(guide.path("store/spool")).unwrap();

    guide.enter(0, "rollbook status march", &["march interrupted: members 8 succeeded, 6 interrupted"]);
    let said = guide.begin("rollbook resume march").exits_within(PATIENCE * 3, 5);
    guide.shows(&said, &["march succeeded: members 22 succeeded, 1 skipped, 1 unchanged"]);
    drop(going);
    let answers = client.join().unwrap();
    assert!(!answers.is_empty());
    answers.into_iter().for_each(|answer| drop(answer.unwrap()));

    let mut rebooted = lab.hosts_that("reboots");
    assert!(rebooted.is_sorted_by_key(|&host| rack(host)), "{rebooted:?}");
    rebooted.sort();
    assert_eq!(rebooted, Vec::from_iter((1..=23).filter(|&host| host != 11)));
    assert_eq!(lab.hosts_that("upgrades").len(), 22);
    assert_eq!(fs::read_dir(guide.path(".lab/tmp")).unwrap().count(), 0);
    guide.enter(0, "rollbook report march", &["| web-24 | unchanged |"]);
    guide.enter(
        0,
        "rollbook run patch.yaml --exclude web-11 --id april",
        &["april succeeded: members 23 unchanged"],
    );
    guide.ok("history april").omits("drain");
    for line in guide.enter(0, "./lab log", &["web-01 reboots out of service"]).stdout.lines() {
        let (_, rest) = line.split_once(" out of service, ").unwrap_or_else(|| panic!("{line}"));
        assert!(rest.trim_end_matches(" others up").parse::<usize>().unwrap() >= 23 - 6, "{line}");
    }
}
