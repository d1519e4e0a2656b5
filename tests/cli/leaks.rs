//! No instance is leaked or doubled, whatever becomes of the engine, a reply or the listing.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rand::RngExt;
use serde_json::json;

use crate::harness::*;

fn one(settle: &str) -> Bed {
    Bed::with(&group(json!({"params": {"size": 1}, "group": {"provider": {"settle": settle}}})))
}

#[test]
fn through_fifty_kills_lost_replies_and_a_lagging_listing_each_key_creates_one_instance() {
    let mut random = seeded();
    let bed = Bed::with(&group(json!({
        "params": {"size": 4},
        "group": {"provider": {"settle": "20s"}},
        "budget": {"max_surge": 2},
    })));
    (1..100).filter(|_| random.random_ratio(1, 3)).for_each(|id| bed.spoil(&format!("create i{id:02}")));
    let (mut kills, mut version) = (0, 1);
    let run = |version| bed.spawn(&format!("run job.yaml --id v{version} --set image=v{version}"));
    thread::scope(|scope| {
        let (_lagging, stop) = mpsc::channel::<()>();
        let [cloud, draft, stale] = ["cloud", "cloud.draft", "cloud.stale"].map(|name| bed.path(name));
        scope.spawn(move || {
            while stop.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                let _ = std::fs::rename(&draft, &stale);
                let files = std::fs::read_dir(&cloud).into_iter().flatten().flatten();
                let listing: String =
                    files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect();
                std::fs::write(&draft, listing).unwrap();
            }
        });
        while kills < 50 {
            let engine = run(version);
            thread::sleep(Duration::from_millis(random.random_range(10..300)));
            match engine.kill_or_code() {
                None => kills += 1,
                Some(0) => version += 1,
                Some(code) => panic!("exit {code}: {:#}", *bed.status("job")),
            }
        }
        run(version).exits(0);
    });
    assert_eq!(bed.images(), vec![format!("v{version}"); 4].join(" "));
    let keys = bed.keys();
    assert_eq!((keys.len(), BTreeSet::from_iter(&keys).len()), (4 * version, 4 * version));
    assert!(bed.ledger().peak("create", "destroy") <= 6);
}

#[test]
fn ten_crashes_of_every_process_after_the_cloud_accepted_a_create_leave_one_instance() {
    let bed = one("1m");
    bed.touch("cloud.stale");
    let mut engine = bed.spawn_until("run job.yaml", "create i01");
    for _ in 0..10 {
        bed.kill_everything();
        drop(engine);
        engine = bed.spawn("resume job");
        bed.await_looks("cloud", 1);
    }
    bed.remove("cloud.stale");
    engine.exits(0);
    bed.saw("create i01");
}

#[test]
fn two_stores_with_one_definition_id_and_clock_make_distinct_keys() {
    let keys = [(); 2].map(|()| {
        let bed = one("1s");
        bed.set_clock("2030-01-01T00:00:00Z");
        bed.ok("run job.yaml --id same");
        bed.keys()
    });
    assert_ne!(keys[0], keys[1]);
}

#[test]
fn a_create_whose_reply_was_lost_is_adopted_once_the_listing_catches_up() {
    let bed = one("1m");
    bed.touch("cloud.stale");
    bed.spoil("create i01");
    let run = bed.spawn("run job.yaml");
    bed.await_line("create i01");
    bed.await_looks("cloud", 3);
    bed.remove("cloud.stale");
    run.exits(0);
    bed.saw("create i01");
    assert_eq!(bed.status("job").members(), "i01 succeeded");
}

#[test]
fn a_new_run_waits_for_the_instance_of_a_failed_create_though_the_provider_deduplicates() {
    let provider = json!({"settle": "1m", "deduplicates": true, "retry": {"attempts": 1}});
    let bed = Bed::with(&group(json!({"params": {"size": 1}, "group": {"provider": provider}})));
    bed.touch("cloud.stale");
    bed.spoil("create i01");
    bed.exits(3, "run job.yaml --id first");
    let second = bed.spawn("run job.yaml --id second --supersede");
    second.await_words("an earlier create may still produce an instance");
    assert_eq!(bed.instances(), "i01");
    bed.remove("cloud.stale");
    second.exits(0);
    assert_eq!(bed.listing().lines().count(), 1);
}

#[test]
fn a_refused_create_is_sent_again_with_the_same_key() {
    let bed = one("100ms");
    bed.touch("cloud.full");
    bed.exits(3, "run job.yaml").says("no capacity");
    bed.remove("cloud.full");
    bed.ok("retry job");
    bed.ok("resume job");
    assert_eq!(bed.keys(), vec![bed.instance_fields("/key"); 4]);
}

#[test]
fn a_create_that_is_never_listed_asks_and_a_retry_looks_before_it_sends() {
    let bed = one("300ms");
    bed.touch("cloud.stale");
    bed.exits(3, "run job.yaml").says(&bed.keys()[0]);
    bed.remove("cloud.stale");
    bed.ok("retry job");
    bed.ok("resume job");
    bed.saw("create i01");
}

#[test]
fn an_instance_with_the_printed_id_and_another_owner_is_not_adopted() {
    let commands = json!({"create": "act create; echo theirs"});
    let bed =
        Bed::with(&group(json!({"params": {"size": 1}, "group": {"provider": {"commands": commands}}})));
    bed.plant("theirs", json!({"rollbook.group": "other"}));
    bed.exits(3, "run job.yaml").says("theirs");
    bed.ok("rollback job --yes");
    bed.spawn("resume job").exits(1);
    bed.saw("create");
}

#[test]
fn a_failing_listing_creates_and_destroys_nothing() {
    let bed = Bed::grown(json!({}));
    bed.touch("cloud.broken");
    bed.exits(3, "run job.yaml --set image=v2").says("the cloud is away");
    bed.saw("");
    bed.remove("cloud.broken");
    bed.follow_fix(bed.status("job").waits_for("the cloud is away"));
    bed.ok("resume job");
    assert_eq!(bed.images(), "v2 v2 v2");
}

#[test]
fn a_new_run_does_not_believe_a_listing_that_lacks_what_the_last_one_made() {
    let bed = Bed::grown(json!({"group": {"provider": {"settle": "1m"}}}));
    bed.touch("cloud.stale");
    let run = bed.spawn("run job.yaml");
    bed.await_looks("cloud", 3);
    bed.remove("cloud.stale");
    run.exits(0);
    bed.saw("");
}

#[test]
fn a_destroyed_instance_that_is_still_listed_is_not_counted_or_destroyed_again() {
    let bed = Bed::grown(json!({"group": {"provider": {"settle": "1m"}}}));
    bed.write("cloud.stale", &bed.listing());
    bed.ok("run job.yaml --set size=2");
    bed.ok("run job.yaml --set size=2");
    bed.saw("drain i01, destroy i01");
}

#[test]
fn a_run_waits_for_the_create_of_a_cancelled_one_before_it_sends_its_own() {
    let bed = one("1m");
    bed.touch("cloud.stale");
    let first = bed.spawn_until("run job.yaml --id first", "create i01");
    bed.ok("cancel first");
    bed.unstall("create i01");
    let second = bed.spawn("run job.yaml --id second --set image=v2");
    bed.await_status("second", "to exist", |_| true);
    bed.await_looks("cloud", 4);
    bed.saw("create i01");
    bed.remove("cloud.stale");
    first.exits(1);
    second.exits(0);
    bed.saw("create i01, drain i01, destroy i01, create i02");
}

#[test]
fn a_surge_instance_that_a_cancel_left_is_accounted_for_and_the_next_run_ends_at_the_size() {
    let bed = Bed::grown(json!({"params": {"size": 2}, "budget": {"max_surge": 1}}));
    let run = bed.spawn_until("run job.yaml --set image=v2", "create i03");
    bed.ok("cancel job");
    bed.unstall("create i03");
    run.exits(1).says("group job may have another instance, with the tag rollbook.key=");
    assert_eq!(bed.instances(), "i01 i02 i03");
    assert_eq!(bed.json("plan job.yaml --set image=v2")["groups"][0]["unaccounted"], json!([]));
    bed.ok("run job.yaml --set image=v2");
    assert_eq!(bed.images(), "v2 v2");
}

#[test]
fn a_cancel_says_that_it_leaves_the_group_with_a_surge_instance() {
    let bed = Bed::grown(json!({"params": {"size": 2}, "budget": {"max_surge": 1}}));
    let run = bed.spawn_until("run job.yaml --set image=v2", "drain i01");
    bed.ok("cancel job");
    run.exits(1).says("group job has 3 instances, and its size is 2");
    assert_eq!(bed.instances(), "i01 i02 i03");
    bed.unstall("drain i01");
    assert!(!bed.ok("run job.yaml --set image=v2").stdout.contains("left over"));
}

#[test]
fn a_name_and_address_that_are_reused_in_mid_run_do_not_misdirect_a_destroy() {
    let bed = one("300ms");
    let host = |id, group| {
        let tags = json!({"rollbook.group": group});
        let instance = json!({"id": id, "name": "web-1", "address": "127.0.0.1", "tags": tags});
        bed.write(&format!("cloud/{id}"), &format!("{instance}\n"));
    };
    host("old", "job");
    let run = bed.spawn_until("run job.yaml", "drain old");
    bed.remove("cloud/old");
    host("heir", "other");
    bed.unstall("drain old");
    run.exits(0);
    assert_eq!(bed.instances(), "heir i01");
}

#[test]
fn plan_and_status_name_an_instance_with_the_groups_tag_that_no_run_made() {
    let bed = Bed::grown(json!({"params": {"size": 1}}));
    bed.plant(
        "stray",
        json!({"rollbook.group": "job", "rollbook.hash": bed.instance_fields("/tags/rollbook.hash")}),
    );
    bed.plant("theirs", json!({"rollbook.group": "other"}));
    bed.ok("plan job.yaml").says("Has the group's tag, but no run created it").says("stray").omits("theirs");
    bed.ok("run job.yaml --set size=2");
    assert_eq!(bed.status("job")["unaccounted"], json!(["stray"]));
    bed.saw("");
}

#[test]
fn a_listing_that_drops_the_hash_stops_the_run_at_one_instance() {
    let list = "cloud list | sed s/rollbook.hash/other/";
    let bed = Bed::with(&group(
        json!({"params": {"size": 1}, "group": {"provider": {"commands": {"list": list}}}}),
    ));
    bed.exits(3, "run job.yaml").says("without the hash");
    bed.saw("create i01");
}
