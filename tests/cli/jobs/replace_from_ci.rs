//! `docs/guides/replace-from-ci.md`: six servers replaced by a job that is killed and retried.

use std::fs;

use super::Guide;
use crate::harness::*;

fn six_servers() -> Guide {
    let guide = Guide::open("replace-from-ci");
    guide.quotes("web.yaml");
    guide.enter(
        0,
        "for n in 1 2 3 4 5 6; do ./cloud create --image app-1 --tags rollbook.group=web; done",
        &[],
    );
    guide
}

/// Loses the runner, with all that it had started, while two creates hang.
fn killed_halfway() -> Guide {
    let guide = six_servers();
    guide.enter(0, "./cloud hang srv-08 srv-09 srv-11", &[]);
    let _job = guide.begin("./deploy 101 app-2");
    until("two creates to hang", || guide.read(".cloud/log").contains("created srv-09"));
    guide.kill_everything();
    fs::remove_dir_all(guide.path("store/spool")).unwrap();
    guide
}

/// Asserts that six servers have this image, that there were never fewer or more than eight, and how many were ever made.
#[track_caller]
fn assert_cloud(guide: &Guide, image: &str, made: usize) {
    let servers = Process::start(guide, guide.program("sh", "cloud list")).exits(0).json_lines();
    assert_eq!(column(&serde_json::Value::Array(servers), "image"), [image; 6]);
    let log = guide.enter(0, "./cloud log", &[]).stdout;
    let is_within_budget = |line: &str| (6..=8).any(|count| line.ends_with(&format!(", {count} in all")));
    assert!(log.lines().skip(5).all(is_within_budget), "{log}");
    assert_eq!(log.matches("created").count(), made, "{log}");
}

#[test]
fn a_retried_job_finds_the_servers_of_creates_that_were_cut_short_or_timed_out() {
    let guide = killed_halfway();
    let strays = guide.status("web-101")["unaccounted"].to_string();
    assert!(strays.contains("srv-06") && !strays.contains("srv-01"), "{strays}");
    let shown = ["create: timed out after 10s; checking whether it took effect", "every server runs app-2"];
    guide.enter(0, "./deploy 101 app-2", &shown);
    guide.enter(0, "./deploy 101 app-2", &["web-101 succeeded"]).omits("started");
    assert_cloud(&guide, "app-2", 12);
}

#[test]
fn the_next_pipeline_clears_up_after_a_job_that_is_never_retried() {
    let guide = killed_halfway();
    guide.remove(".cloud/hang-srv-11");
    guide.enter(0, "./deploy 103 app-3", &["every server runs app-3"]);
    guide.enter(1, "./deploy 101 app-2", &["or the run was cancelled"]);
    assert_cloud(&guide, "app-3", 15);
}

#[test]
fn a_broken_image_is_taken_back_and_exits_1() {
    let guide = six_servers();
    guide.enter(1, "./deploy 102 broken", &["web-102 rolled-back"]).says("the new instance is srv-07");
    assert_cloud(&guide, "app-1", 7);
}

#[test]
fn a_create_that_leaves_no_trace_exits_3_until_a_person_answers() {
    let guide = six_servers();
    guide.enter(0, "./cloud lose", &[]);
    guide.enter(3, "./deploy 103 app-3", &["has an unknown outcome", "a person must answer"]);
    guide.enter(3, "./deploy 103 app-3", &[]);
    assert_cloud(&guide, "app-1", 6);
    guide.enter(0, "rollbook retry web-103", &[]);
    guide.enter(0, "./deploy 103 app-3", &["every server runs app-3"]);
    assert_cloud(&guide, "app-3", 12);
}
