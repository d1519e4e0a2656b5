//! Enrollment syncs: their sources, keys, ownership and retries.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_list_is_enrolled_and_additions_go_before_removals() {
    let bed = Bed::with(&sync(json!({"members": ["a", "b"]})));
    bed.ok("run job.yaml --once");
    bed.clear_ledger();
    bed.write("job.yaml", &sync(json!({"members": ["a", "c"]})));
    bed.ok("run job.yaml --once");
    bed.saw("add c, remove b");
}

#[test]
fn a_file_is_read_again_in_every_round_and_a_missing_one_removes_nothing() {
    let bed = Bed::with(&sync(json!({"members": {"run": null, "file": "hosts.csv"}})));
    bed.write("hosts.csv", "Host,Zone\na,x\nb,y\n");
    let _run = bed.spawn("run job.yaml");
    bed.await_records("a b");
    bed.write("hosts.csv", "Host,Zone\na,x\nc,y\n");
    bed.await_records("a c");
    bed.remove("hosts.csv");
    bed.await_status("job", "to be degraded", |status| {
        status.mentions("degraded") && status.mentions("hosts.csv")
    });
    assert_eq!(bed.records(), "a c");
}

#[test]
fn a_group_gives_only_the_members_that_passed_their_gate() {
    let bed = Bed::with(&sync(json!({"members": {"run": null, "group": "web"}})));
    bed.write("web.yaml", &group(json!({})));
    bed.ok("run web.yaml --set size=1");
    let _sync = bed.spawn("run job.yaml");
    bed.touch("i02.down");
    let grow = bed.spawn("run web.yaml --set size=2");
    bed.await_line("create i02");
    bed.await_looks("dns", 5);
    assert_eq!(bed.records(), "i01");
    bed.remove("i02.down");
    grow.exits(0);
    bed.await_records("i01 i02");
    bed.ok("run web.yaml --set size=1");
    bed.await_records("i02");
}

#[test]
fn both_keys_join_members_to_entries() {
    let bed = Bed::with(&sync(json!({
        "key": "{{ member.alias }}",
        "entry_key": "{{ entry.id | replace('.zone', '') }}",
        "target": {"commands": {"create": "dns add $MEMBER_ALIAS.zone"}},
    })));
    bed.touch("dns/www.zone");
    bed.write("source", "echo id,alias; echo a,www; echo b,mail");
    bed.ok("run job.yaml --once");
    bed.write("source", "echo id,alias; echo c,mail");
    bed.ok("run job.yaml --once");
    bed.saw("add b, remove www.zone");
}

#[test]
fn a_members_key_error_holds_removals_or_leaves_them_out() {
    for (policy, code) in [("hold", 3), ("keep", 1)] {
        let bed = Bed::enrolled("a b", json!({}));
        bed.write("job.yaml", &sync(json!({"key": "{{ member.alias }}", "on_key_error": policy})));
        bed.write("source", r#"echo '[{"id": "a", "alias": "a"}, {"id": "b"}, {"id": "c", "alias": "c"}]'"#);
        bed.exits(code, "run job.yaml --once").says("b has no key");
        bed.saw("add c");
    }
}

#[test]
fn an_entrys_key_error_lets_additions_go_on_or_leaves_them_out() {
    for (policy, code, ledger) in [("add", 0, "add c, remove b"), ("hold", 1, "remove b")] {
        let bed = Bed::enrolled("a b", json!({}));
        let entry_key = "{% if entry.id != 'odd' %}{{ entry.id }}{% endif %}";
        bed.write("job.yaml", &sync(json!({"entry_key": entry_key, "on_entry_key_error": policy})));
        bed.touch("dns/odd");
        bed.source("a c");
        bed.exits(code, "run job.yaml --once");
        bed.saw(ledger);
    }
}

#[test]
fn a_foreign_entry_is_reported_and_untouched_while_nine_converge() {
    let bed = Bed::with(&sync(json!({})));
    bed.touch("dns/theirs");
    bed.source("a b c d e f g h i");
    bed.ok("run job.yaml --once");
    assert_eq!(bed.records(), "a b c d e f g h i theirs");
    assert_eq!(bed.status("job")["unaccounted"], json!(["theirs"]));
    bed.ok("destroy job.yaml --yes");
    assert_eq!(bed.records(), "theirs");
}

#[test]
fn a_name_that_the_sync_gave_up_is_not_its_own_when_another_takes_it() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.source("a");
    bed.ok("run job.yaml --once");
    bed.touch("dns/b");
    bed.ok("run job.yaml --once");
    bed.saw("remove b");
}

#[test]
fn two_syncs_on_one_target_leave_each_others_entries() {
    let bed = Bed::new();
    let with =
        |members| sync(json!({"members": members, "target": cloud(), "entry_key": "{{ entry.member.id }}"}));
    bed.write("job.yaml", &with(["a"]));
    bed.write("other.yaml", &with(["b"]));
    for arguments in ["run job.yaml --once", "run other.yaml --once", "run job.yaml --once"] {
        bed.ok(arguments);
    }
    bed.ok("destroy other.yaml --yes");
    bed.saw("create i01, create i02, destroy i02");
}

#[test]
fn cancel_leaves_the_entries_unless_destroy_on_terminate_is_set() {
    for (destroys, left) in [(false, "a b theirs"), (true, "theirs")] {
        let bed = Bed::with(&sync(json!({"members": ["a", "b"], "destroy_on_terminate": destroys})));
        bed.touch("dns/theirs");
        let run = bed.spawn("run job.yaml");
        bed.await_records("a b theirs");
        bed.ok("cancel job");
        run.exits(1);
        assert_eq!(bed.records(), left);
    }
}

#[test]
fn neither_once_nor_a_signal_counts_as_terminating() {
    let bed = Bed::enrolled("a b", json!({"destroy_on_terminate": true}));
    let run = bed.spawn("run job.yaml");
    bed.await_looks("dns", 2);
    run.signal(Signal::TERM);
    run.exits(143);
    bed.saw("");
}

#[test]
fn a_failing_entry_backs_off_while_the_others_go_on() {
    let bed = Bed::enrolled("a b", json!({"target": {"retry": {"backoff": "1h", "max_backoff": "4h"}}}));
    bed.set_clock("2030-01-01T00:00:00Z");
    bed.spoil("add bad");
    bed.source("a b bad");
    let mut run = bed.spawn("run job.yaml");
    // Only for a run that no process has does a later clock mean that time has passed.
    let resume_at = |run: Process, time: &str| {
        run.kill();
        bed.set_clock(&format!("2030-01-01T{time}:00Z"));
        bed.spawn("resume job")
    };
    bed.await_status("job", "to be degraded", |status| status.mentions("could not add bad"));
    bed.source("a bad c");
    bed.await_records("a c");
    for (time, attempts) in [("00:50", 1), ("01:10", 2), ("02:50", 2), ("03:20", 3)] {
        run = resume_at(run, time);
        bed.await_looks("dns", 5);
        assert_eq!(bed.ledger().count("add bad"), attempts, "at {time}");
    }
    bed.mend("add bad");
    let _run = resume_at(run, "08:00");
    bed.await_records("a bad c");
    bed.await_status("job", "to recover", |status| !status.mentions("degraded"));
}

#[test]
fn once_fails_when_an_entry_fails_in_every_attempt() {
    let bed = Bed::with(&sync(json!({"members": ["a", "b"]})));
    bed.spoil("add a");
    bed.exits(1, "run job.yaml --once").says("add a is broken");
    assert_eq!((bed.ledger().count("add a"), &*bed.records()), (3, "b"));
}

#[test]
fn an_addition_whose_reply_was_lost_is_not_sent_again_while_the_listing_may_lag() {
    let bed = Bed::with(&sync(json!({"members": ["a"], "target": {"settle": "1m"}})));
    bed.touch("dns.lossy");
    bed.touch("dns.stale");
    let _run = bed.spawn("run job.yaml");
    bed.await_line("add a");
    bed.await_looks("dns", 8);
    bed.remove("dns.stale");
    bed.await_status("job", "to be in step", |status| status.members() == "a succeeded");
    bed.saw("add a");
}

#[test]
fn a_failed_addition_is_not_sent_again_to_a_target_that_lists_not_even_the_replaced_instance() {
    let create = "dns add; if test $MEMBER_ID = i02; then touch dns.stale; false; fi";
    let bed = Bed::with(&sync(json!({
        "members": {"run": null, "group": "web"},
        "key": "dns-{{ member.id }}",
        "entry_key": "dns-{{ entry.id }}",
        "target": {"commands": {"create": create}},
    })));
    bed.write("web.yaml", &group(json!({"params": {"size": 1}})));
    bed.ok("run web.yaml");
    bed.ok("run job.yaml --once");
    bed.ok("run web.yaml --set image=v2");
    bed.exits(3, "run job.yaml --once").says("may also hide an entry from the failed addition of i02");
    assert!(!bed.status("job").members().contains("i02 succeeded"));
    bed.remove("dns.stale");
    bed.ok("resume job");
    assert_eq!((bed.ledger().count("add i02"), &*bed.records()), (1, "i02"));
}

#[test]
fn an_addition_that_is_never_listed_waits_for_a_person() {
    let bed = Bed::with(&sync(json!({"members": ["a"]})));
    bed.touch("dns.stale");
    bed.exits(3, "run job.yaml --once").says("rollbook retry");
    bed.saw("add a");
}

#[test]
fn plan_shows_the_difference_and_changes_nothing() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.touch("dns/theirs");
    bed.source("a c");
    assert_eq!(
        bed.json("plan job.yaml")["syncs"][0],
        json!({"name": "job", "add": ["c"], "remove": ["b"], "in_step": 1, "unaccounted": ["theirs"]})
    );
    bed.write("source", "true");
    bed.ok("plan job.yaml").says("a brake would block");
    bed.saw("");
}

#[test]
fn quiet_rounds_write_nothing_and_an_entry_removed_by_hand_comes_back() {
    let bed = Bed::enrolled("a b", json!({}));
    let _run = bed.spawn("run job.yaml");
    bed.assert_quiet("job", "dns");
    bed.remove("dns/a");
    bed.await_records("a b");
    bed.assert_quiet("job", "dns");
    bed.saw("add a");
}

#[test]
fn a_name_has_one_run_and_once_reports_on_it_without_ending_it() {
    let bed = Bed::with(&sync(json!({"members": ["a"]})));
    let run = bed.spawn("run job.yaml");
    bed.await_records("a");
    bed.write("job.yaml", &sync(json!({"members": ["a", "b"]})));
    bed.ok("run job.yaml --once");
    assert_eq!(bed.records(), "a b");
    assert_eq!(column(&bed.json("list"), "id"), ["job-sync"]);
    bed.remove("dns/a");
    bed.await_records("a b");
    run.kill();
}

#[test]
fn an_addition_under_way_when_every_process_died_is_not_sent_again_and_stays_the_syncs_own() {
    let with = |members| {
        let mut target = cloud();
        target["settle"] = json!("1m");
        sync(json!({"members": members, "target": target, "entry_key": "{{ entry.member.id }}"}))
    };
    let bed = Bed::with(&with(["a"]));
    bed.touch("cloud.stale");
    let _first = bed.spawn_until("run job.yaml", "create i01");
    bed.kill_everything();
    let _second = bed.spawn("resume job");
    bed.await_looks("cloud", 5);
    bed.remove("cloud.stale");
    bed.write("job.yaml", &with(["b"]));
    bed.ok("run job.yaml --once");
    bed.saw("create i01, create i02, destroy i01");
}
