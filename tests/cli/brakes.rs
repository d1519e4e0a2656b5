//! No fault of a sync's source removes an entry without approval.

use serde_json::{Value, json};

use crate::harness::*;

const EIGHT: &str = "a b c d e f g h";

#[track_caller]
fn await_brake(bed: &Bed, words: &str) -> Value {
    let is_held = |status: &Status| status.mentions("a brake blocks") && status.mentions(words);
    bed.await_status("job", &format!("a brake on `{words}`"), is_held).waits()[0].clone()
}

#[track_caller]
fn await_calm(bed: &Bed) {
    bed.await_status("job", "no wait", |status| status.waits().is_empty() && !status.mentions("degraded"));
}

#[test]
fn a_source_that_fails_removes_nothing_and_is_visibly_degraded_until_it_recovers() {
    let bed = Bed::enrolled(EIGHT, json!({"brakes": {"max_removals": "100%"}}));
    let _run = bed.spawn("run job.yaml");
    for (source, words) in [
        ("echo a; echo b; echo 'page 2 failed' >&2; exit 7", "page 2 failed"),
        ("echo a; kill -9 $$", "could not be listed"),
        (r#"printf '[{"id": "a"}, {"id": "b"}, {"i'"#, "could not be listed"),
        (r#"printf '{"id": "a"}\n{"id": '"#, "could not be listed"),
        ("echo '<html><body>Please sign in</body></html>'", "could not be listed"),
        (r#"echo '{"detail": "Invalid token"}'"#, "could not be listed"),
    ] {
        bed.write("source", source);
        bed.await_status("job", source, |status| status.mentions("degraded") && status.mentions(words));
        bed.ok("status job").says("degraded");
        bed.source(EIGHT);
        await_calm(&bed);
    }
    bed.saw("");
}

#[test]
fn a_source_that_is_forbidden_or_hangs_up_removes_nothing() {
    let bed = Bed::enrolled(EIGHT, json!({}));
    let web = Web::start(|line, _| (line == "GET /expired").then_some((403, "[]")));
    for (path, words) in [("expired", "403"), ("hang-up", "could not be listed")] {
        let members = json!({"run": null, "http": format!("http://{}/{path}", web.address)});
        bed.write("job.yaml", &sync(json!({"members": members})));
        bed.exits(1, "run job.yaml --once").says(words);
    }
    bed.saw("");
}

#[test]
fn a_source_that_hangs_in_mid_list_removes_nothing_and_does_not_block_a_cancel() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.write("source", "echo a; act hang");
    let run = bed.spawn_until("run job.yaml", "hang");
    bed.ok("cancel job");
    run.exits(1);
    bed.saw("hang");
}

#[test]
fn an_empty_list_is_held_and_recovery_lifts_the_brake() {
    let bed = Bed::enrolled("a", json!({}));
    let _run = bed.spawn("run job.yaml");
    for source in ["true", "echo '[]'"] {
        bed.write("source", source);
        let wait = await_brake(&bed, "min_members");
        bed.source("a");
        await_calm(&bed);
        bed.exits(2, &format!("approve job {}", text(&wait["id"])));
    }
    bed.saw("");
}

#[test]
fn a_sudden_shrink_is_held_while_additions_flow_and_approval_covers_that_set_only() {
    let bed = Bed::enrolled(EIGHT, json!({}));
    let _run = bed.spawn("run job.yaml");
    bed.source("a b c d e");
    let three = await_brake(&bed, "f, g, h");
    bed.assert_quiet("job", "dns");
    bed.source("a b c d new");
    let four = await_brake(&bed, "e, f, g, h");
    bed.exits(2, &format!("approve job {}", text(&three["id"])));
    bed.saw("add new");
    bed.follow_fix(&four);
    bed.await_records("a b c d new");
    bed.source("a b c new");
    await_brake(&bed, "(d)");
    assert_eq!(bed.records(), "a b c d new");
}

#[test]
fn an_approval_does_not_cover_a_set_that_grew_before_it_was_used() {
    let bed = Bed::enrolled(EIGHT, json!({}));
    let run = bed.spawn("run job.yaml");
    bed.source("a b c d e");
    let wait = await_brake(&bed, "f, g, h");
    run.kill();
    bed.follow_fix(&wait);
    bed.source("a");
    let _run = bed.spawn("resume job");
    await_brake(&bed, "b, c");
    assert!(bed.records().starts_with("a b c d e"));
}

#[test]
fn an_approval_is_spent_once_it_is_used() {
    let bed = Bed::enrolled("a b c d", json!({}));
    let _run = bed.spawn("run job.yaml");
    bed.source("a");
    bed.follow_fix(&await_brake(&bed, "b, c, d"));
    bed.await_records("a");
    bed.source("a b c d");
    bed.await_records("a b c d");
    bed.source("a");
    await_brake(&bed, "b, c, d");
    assert_eq!(bed.records(), "a b c d");
}

#[test]
fn twenty_members_that_leave_one_a_poll_stop_at_the_cap_also_across_restarts() {
    let ids: Vec<_> = (10..30).map(|number| format!("m{number}")).collect();
    let bed = Bed::enrolled(&ids.join(" "), json!({"brakes": {"per": "1h"}}));
    let mut run = bed.spawn("run job.yaml");
    for gone in 1..=5 {
        bed.source(&ids[gone..].join(" "));
        bed.await_records(&ids[gone..].join(" "));
        if gone == 3 {
            run.kill();
            run = bed.spawn("run job.yaml");
        }
    }
    for gone in 6..20 {
        bed.source(&ids[gone..].join(" "));
        bed.await_looks("dns", 1);
    }
    await_brake(&bed, "max_removals");
    bed.ok("cancel job");
    run.exits(1);
    bed.source(&ids[6..].join(" "));
    bed.exits(3, "run job.yaml --once");
    assert_eq!(bed.records(), ids[5..].join(" "));
}

#[test]
fn the_cap_refills_after_its_period_and_the_floor_never_gives() {
    let bed = Bed::enrolled("a b c d", json!({"brakes": {"min_members": 2}}));
    bed.source("a b c");
    bed.ok("run job.yaml --once");
    bed.source("a b");
    bed.exits(3, "run job.yaml --once").says("max_removals");
    bed.set_clock("2090-01-01T00:00:00Z");
    bed.ok("run job.yaml --once");
    bed.source("a");
    bed.set_clock("2091-01-01T00:00:00Z");
    bed.exits(3, "run job.yaml --once").says("min_members");
    bed.saw("remove d, remove c");
}

#[test]
fn reject_keeps_the_entries() {
    let bed = Bed::enrolled("a b c d", json!({}));
    let _run = bed.spawn("run job.yaml");
    bed.source("a");
    await_brake(&bed, "b, c, d");
    bed.ok("reject job");
    bed.source("a new");
    bed.await_line("add new");
    bed.assert_quiet("job", "dns");
    bed.saw("add new");
}

#[test]
fn a_mistyped_key_removes_nothing_even_with_the_other_brakes_off() {
    let brakes = json!({"min_members": 0, "max_removals": "100%"});
    let bed = Bed::enrolled("a b c", json!({}));
    bed.write("job.yaml", &sync(json!({"key": "{{ member.idd }}", "brakes": brakes})));
    bed.ok("plan job.yaml").says("has no key");
    bed.exits(3, "run job.yaml --once").says("has no key");
    bed.saw("");
}

#[test]
fn a_mistyped_entry_key_removes_nothing_and_does_not_add_without_end() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.write("job.yaml", &sync(json!({"entry_key": "{{ entry.idd }}"})));
    bed.exits(3, "run job.yaml --once");
    let ledger = bed.ledger();
    assert!(ledger.members("remove").is_empty() && ledger.count("add a") <= 1);
}

#[test]
fn a_target_that_cannot_be_listed_is_not_taken_for_empty() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.touch("dns.broken");
    bed.exits(1, "run job.yaml --once").says("SERVFAIL");
    bed.saw("");
}

#[test]
fn a_brake_that_once_left_is_approved_and_the_next_once_removes() {
    let bed = Bed::enrolled("a b c d", json!({}));
    bed.source("a");
    bed.exits(3, "run job.yaml --once").says("rollbook approve");
    bed.ok("approve job");
    bed.ok("run job.yaml --once");
    assert_eq!(bed.records(), "a");
}

#[test]
fn a_source_that_times_out_in_mid_list_removes_nothing_and_is_degraded() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.write("job.yaml", &sync(json!({"members": {"timeout": "300ms"}})));
    bed.write("source", "echo a; sleep 60");
    let _run = bed.spawn("run job.yaml");
    bed.await_status("job", "to be degraded", |status| status.mentions("degraded"));
    bed.saw("");
}

#[test]
fn a_degraded_sync_shows_its_present_error_and_since_when_it_has_failed() {
    let bed = Bed::enrolled("a", json!({}));
    bed.write("source", "echo refused >&2; false");
    let _run = bed.spawn("run job.yaml");
    let first = bed.await_status("job", "the first error", |status| status.mentions("refused"));
    bed.write("source", "echo expired >&2; false");
    let second = bed.await_status("job", "the second error", |status| status.mentions("expired"));
    assert_eq!(first.waits()[0]["since"], second.waits()[0]["since"]);
    bed.assert_quiet("job", "dns");
}

#[test]
fn the_entries_of_instances_that_a_group_replaced_go_without_a_brake() {
    for members in [json!({"run": null, "group": "job"}), json!({"run": "ls cloud"})] {
        let bed = Bed::grown(json!({}));
        bed.write("lb.yaml", &sync(json!({"members": members, "brakes": {"max_removals": 1}})));
        bed.ok("run lb.yaml --once");
        bed.ok("run job.yaml --set image=v2");
        bed.ok("run lb.yaml --once");
        assert_eq!(bed.records(), "i04 i05 i06");
    }
}

#[test]
fn a_target_that_is_emptied_while_the_source_lists_nothing_gets_its_entries_back() {
    let bed = Bed::enrolled("a b c", json!({}));
    bed.write("source", "true");
    let _run = bed.spawn("run job.yaml");
    await_brake(&bed, "min_members");
    std::fs::rename(bed.path("dns"), bed.path("before-the-reload")).unwrap();
    bed.await_records("a b c");
    await_brake(&bed, "min_members");
}
