//! Runs from different definitions that share members: one budget across all of them.

use serde_json::json;

use crate::harness::*;

/// A bed with `job.yaml` and `other.yaml`, which are the same roll with different further fields.
fn two(job: &str, other: &str) -> Bed {
    let bed = Bed::roll(job);
    bed.write("other.yaml", &bed.read("job.yaml").replace(job, other).replace("act patch", "act tune"));
    bed
}

/// A bed in which run `v1` has failed on b, has ended, and has left b drained.
fn left_drained(fields: &str) -> Bed {
    let bed = Bed::roll(&format!("members: [a, b, c]\non_failure: fail\n{fields}"));
    bed.spoil("patch b");
    bed.exits(1, "run job.yaml --id v1");
    bed.mend("patch b");
    bed.clear_ledger();
    bed
}

#[test]
fn a_run_waits_for_a_member_that_another_definition_has_out_and_names_the_holder() {
    let bed = two("members: [a, b]", "members: [b, a]");
    let first = bed.spawn_until("run job.yaml --id first", "patch a");
    assert!(bed.json("plan other.yaml").to_string().contains("run first has a out of service since"));
    let second = bed.spawn("run other.yaml --id second");
    second.await_words("must wait");
    let status = bed
        .await_status("second", "the wait", |status| status.mentions("run first has a out of service since"));
    assert_eq!(status.state(), "running");
    bed.ok("list").says("run first has a out of service since");
    bed.saw("drain a, patch a");
    bed.unstall("patch a");
    first.exits(0);
    second.exits(0);
    assert_eq!((bed.ledger().len(), bed.ledger().peak("drain", "enable")), (12, 1));
    assert_eq!(bed.json("members --out"), json!([]));
}

#[test]
fn the_stricter_of_two_budgets_holds_while_its_run_has_a_member_out() {
    let bed = two("members: [a, b, c]", "members: [b, c]\nbudget: {max_unavailable: 2}");
    let strict = bed.spawn_until("run job.yaml --id strict --only a", "patch a");
    let loose = bed.spawn("run other.yaml");
    loose.await_words("the budget of run strict");
    bed.saw("drain a, patch a");
    bed.stall("tune b");
    bed.unstall("patch a");
    strict.exits(0);
    bed.await_line("enable c");
    bed.unstall("tune b");
    loose.exits(0);
}

#[test]
fn a_member_that_is_busy_is_left_for_last_even_if_its_holder_needs_a_person() {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {max_unavailable: 2}");
    bed.ok("permit acquire a");
    bed.exits(3, "run job.yaml").says("rollbook permit release a").says("only once the work is done");
    assert_eq!((bed.ledger().members("patch"), bed.ledger().peak("drain", "enable")), ("b c".into(), 1));
    bed.ok("permit release a");
    bed.ok("resume job");
    assert_eq!(bed.ledger().members("patch"), "b c a");
}

#[test]
fn two_runs_that_both_saw_an_outage_go_on_once_it_is_over() {
    let bed = Bed::new();
    for member in ["a", "b"] {
        let definition = json!({
            "kind": "rolling-update",
            "members": ["a", "b", "c", "d"],
            "budget": {"max_unavailable": 2},
            "health": {"run": "test ! -e $MEMBER_ID.down", "timeout": "1s", "interval": "100ms"},
            "each": [{"run": "act patch"}],
        });
        bed.write(&format!("{member}.yaml"), &definition.to_string());
        bed.spoil(&format!("patch {member}"));
        bed.exits(3, &format!("run {member}.yaml --id {member} --only {member}"));
        bed.mend(&format!("patch {member}"));
    }
    ["c.down", "d.down"].iter().for_each(|file| bed.write(file, ""));
    bed.ok("retry a");
    bed.ok("retry b");
    bed.exits(3, "resume --all");
    bed.saw("patch a, patch b");
    ["c.down", "d.down"].iter().for_each(|file| bed.remove(file));
    // Run a cannot know that b's view is out of date until b has looked again.
    bed.exits(3, "resume a").says("the budget of run b");
    bed.ok("resume b");
    bed.ok("resume a");
    assert_eq!([bed.ledger().acts("a"), bed.ledger().acts("b")], ["patch patch", "patch patch"]);
}

/// A bed in which run `asking` has b's permit and a person's approval, and run `strict` waits for that permit.
/// `strict` has left a drained and has seen c and d down, so b is the last member in service.
/// `first` is a step that b takes before the approval.
fn waiting_for_each_other(first: Option<&str>) -> (Bed, String) {
    let bed = Bed::new();
    let last = [json!({"approve": "go?"}), json!({"run": "act tune"})];
    let asking = json!({
        "kind": "rolling-update",
        "members": ["b"],
        "each": Vec::from_iter(first.map(|text| json!({"run": text})).into_iter().chain(last)),
    });
    let strict = json!({
        "kind": "rolling-update",
        "members": [{"id": "a", "rack": 1}, {"id": "c", "rack": 2}, {"id": "d", "rack": 2}, {"id": "b", "rack": 2}],
        "budget": {"max_unavailable": 3, "one_at_a_time": "rack", "max_failures": 1},
        "health": {"run": "test ! -e $MEMBER_ID.down", "timeout": "1s", "interval": "100ms"},
        "each": [
            {"run": "act drain", "release": "act enable"},
            {"run": "if test $MEMBER_ID = a; then touch c.down d.down; false; else rm -f $MEMBER_ID.down; fi"},
        ],
    });
    bed.write("asking.yaml", &asking.to_string());
    bed.write("strict.yaml", &strict.to_string());
    bed.exits(3, "run asking.yaml --id asking");
    bed.exits(3, "run strict.yaml --id strict").says("run asking has b out of service");
    bed.ok("approve asking");

    bed.exits(3, "resume asking").says("the budget of run strict");
    bed.saw("drain a");
    let status = bed.ok("status asking").stdout;
    (bed, status)
}

#[test]
fn an_approved_member_goes_on_once_the_run_that_waits_for_it_has_seen_the_others_recover() {
    let (bed, status) = waiting_for_each_other(Some("touch b.stopped"));
    assert!(status.contains("bring one of those members back") && !status.contains("skip"), "{status}");
    let [asking, _strict] = ["asking", "strict"].map(|run| bed.spawn(&format!("resume {run} --wait")));
    ["c.down", "d.down"].iter().for_each(|file| bed.remove(file));
    asking.exits(0);
    assert_eq!(bed.ledger().count("tune b"), 1);
}

#[test]
fn an_approved_member_does_not_pass_the_budget_of_a_run_that_waits_for_it() {
    let (bed, status) = waiting_for_each_other(None);
    assert!(status.contains("rollbook skip asking --member b"), "{status}");
    bed.ok("skip asking --member b");
    bed.exits(5, "resume asking");
    let _strict = bed.spawn("resume strict");
    bed.await_line("enable c");
    assert_eq!(bed.ledger().count("tune b"), 0);
}

#[test]
fn a_childs_members_finish_one_at_a_time_under_a_later_budget_that_counts_their_parent() {
    let bed = Bed::with("{kind: rolling-update, members: [x], each: [{use: child.yaml}]}");
    let child = json!({
        "kind": "rolling-update",
        "members": ["y", "z"],
        "budget": {"max_unavailable": 2},
        "each": [{"approve": "go?"}, {"run": "act drain"}, {"run": "act enable"}],
    });
    bed.write("child.yaml", &child.to_string());
    bed.write("all.yaml", "{kind: budget, members: [x, y, z], max_unavailable: 2}");
    bed.exits(3, "run job.yaml --id parent");
    bed.ok("submit all.yaml");
    bed.ok("approve parent --all");
    bed.ok("resume parent");
    assert_eq!((bed.ledger().len(), bed.ledger().peak("drain", "enable")), (4, 1));
}

#[test]
fn a_rollback_starts_with_the_drained_member_when_a_later_budget_refuses_the_others() {
    let definition = json!({
        "kind": "rolling-update",
        "members": ["c", "b", "a"],
        "budget": {"max_unavailable": 3},
        "each": [
            {"run": "act patch", "undo": "act unpatch"},
            {"approve": "go?"},
            {"run": "act drain", "release": "act enable"},
            {"approve": "keep?"},
        ],
    });
    let budget = json!({
        "kind": "budget",
        "members": ["a", "b", "c", "d", "e"],
        "max_unavailable": 4,
        "health": {"run": "test ! -e $MEMBER_ID.down", "timeout": "1s", "interval": "100ms"},
        "allow": {"run": "false"},
    });
    let bed = Bed::with(&definition.to_string());
    bed.write("all.yaml", &budget.to_string());
    bed.exits(3, "run job.yaml --id job");
    bed.ok("approve job --member c");
    bed.exits(3, "resume job");
    ["a.down", "b.down"].iter().for_each(|file| bed.touch(file));
    bed.ok("submit all.yaml");
    bed.ok("approve job --member a");
    let run = bed.spawn("resume job --wait");
    run.await_words("refuses a");
    bed.ok("rollback job --yes");
    bed.await_line("unpatch c");
    assert_eq!(bed.ledger().members("unpatch"), "c");
}

#[test]
fn equal_ids_in_different_scopes_are_different_members() {
    let bed = two("members: [a]", "members: [a]\nscope: shards");
    let first = bed.spawn_until("run job.yaml", "patch a");
    bed.ok("run other.yaml");
    bed.unstall("patch a");
    first.exits(0);
    assert_eq!(bed.json("members a").as_array().unwrap().len(), 2);
    assert_eq!(bed.json("members a --scope shards").as_array().unwrap().len(), 1);
}

#[test]
fn a_run_that_waits_for_a_holder_who_needs_a_person_exits_3() {
    let bed = two("members: [a, b]", "members: [b]\nname: other");
    bed.write_roll("wide.yaml", "members: [a, b]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml --id stuck");
    bed.exits(3, "run wide.yaml").says("run stuck has a out of service since");
    bed.exits(3, "run other.yaml").says("the budget of run stuck");
    bed.saw("drain a, patch a");
}

#[test]
fn a_later_run_of_the_fleet_takes_the_drained_member_first_and_releases_the_hold_after_its_gate() {
    let bed = left_drained("");
    let out = bed.json("members --out");
    assert_eq!((column(&out, "id"), column(&out, "holder")), (vec!["b"], vec!["v1"]));
    assert_eq!(column(&bed.json("members --failed"), "id"), ["b"]);
    assert_eq!(bed.json("plan job.yaml")["blockers"], json!([]));
    bed.ok("run job.yaml --id v2 --set version=3");
    bed.saw("drain b, patch b, enable b, enable b, drain a, patch a, enable a, drain c, patch c, enable c");
    assert_eq!((bed.status("v1").holds(), bed.json("members --out")), (String::new(), json!([])));
    let b = &bed.json("members b")[0];
    assert_eq!((&b["last_run"], &b["params"]), (&json!("v2"), &json!({"version": "3"})));
}

#[test]
fn a_run_that_supersedes_a_stuck_one_takes_its_drained_member_first() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: [a, b]\neach: [{run: act drain, release: act enable}, {run: act patch}]",
    );
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml --id v1");
    bed.mend("patch b");
    bed.clear_ledger();

    bed.ok("run job.yaml --id v2 --supersede");
    bed.saw("drain b, patch b, enable b, enable b, drain a, patch a, enable a");
}

#[test]
fn another_fleet_asks_before_it_takes_over_a_drained_member() {
    let bed = left_drained("");
    bed.write_roll("other.yaml", "members: [a, b]");
    bed.exits(3, "run other.yaml").says("should this run take it over");
    bed.saw("");
    bed.ok("approve other");
    bed.ok("resume other");
    bed.saw("drain b, patch b, enable b, enable b, drain a, patch a, enable a");
}

#[test]
fn a_drained_member_counts_until_its_hold_is_released_or_forgotten_and_its_run_is_not_pruned() {
    for (option, released) in [("", "enable b, "), ("--forget", "")] {
        let bed = left_drained("");
        bed.exits(3, "run job.yaml --id v2 --only c").says("rollbook release v1 --member b");
        bed.ok("store prune --older-than 0s");
        assert_eq!(bed.status("v1").holds(), "drain b");
        bed.ok(&format!("release v1 --member b {option}"));
        bed.exits(1, "resume v1");
        bed.ok("resume v2");
        bed.saw(&format!("{released}drain c, patch c, enable c"));
    }
}

#[test]
fn a_member_whose_release_failed_may_be_serving_so_it_is_not_free_to_take() {
    let bed = Bed::roll("members: [a, b]\non_failure: fail\nbudget: {max_unavailable: 2}\nname: web");
    ["enable a", "enable b"].iter().for_each(|line| bed.spoil(line));
    bed.exits(1, "run job.yaml --id v1");
    bed.write_roll("job.yaml", "members: [a, b]\nname: web");
    bed.clear_ledger();
    bed.exits(3, "run job.yaml --id v2").says("rollbook release v1 --member b");
    bed.saw("");
}

#[test]
fn an_ended_runs_release_never_comes_in_the_middle_of_another_runs_work() {
    let bed = left_drained("");
    let later = bed.spawn_until("run job.yaml --id v2 --only b", "patch b");
    bed.ok("release v1 --member b");
    let releasing = bed.spawn("resume v1");
    releasing.await_words("run v2 has b out");
    bed.saw("drain b, patch b");
    bed.unstall("patch b");
    later.exits(0);
    releasing.exits(1);
    bed.saw("drain b, patch b, enable b, enable b");
}

#[test]
fn a_rollback_asks_before_it_undoes_a_member_that_another_run_has_changed_since() {
    let bed = two("members: [a, b]", "members: [a]");
    bed.ok("run job.yaml --id first");
    bed.ok("run other.yaml --id second");
    bed.clear_ledger();
    bed.ok("rollback first --yes");
    bed.exits(3, "resume first").says("run second has changed a");
    bed.saw("drain b, revert b, enable b");
    bed.ok("approve first");
    bed.exits(1, "resume first");
    assert_eq!(bed.ledger().members("revert"), "b a");
}

#[test]
fn a_child_shares_its_members_permit() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b]
        each:
          - params: {host: '{{ member.id }}'}
            use: {kind: rolling-update, name: inner, params: {host: null}, members: {run: echo $PARAM_HOST}, each: [{run: act patch}]}
        ",
    );
    bed.ok("run job.yaml");
    bed.saw("patch a, patch b");
}

#[test]
fn a_wait_that_would_never_end_fails_at_once() {
    let bed = Bed::new();
    for (name, own, other) in [("left", "a", "b"), ("right", "b", "a")] {
        let inner = format!(
            "{{kind: rolling-update, name: {name}-inner, members: [{other}], each: [{{run: act {name}}}]}}"
        );
        let each = format!("[{{run: act hold}}, {{use: {inner}}}]");
        bed.write(
            &format!("{name}.yaml"),
            &format!("kind: rolling-update\non_failure: fail\nmembers: [{own}]\neach: {each}"),
        );
    }
    let (left, right) =
        (bed.spawn_until("run left.yaml", "hold a"), bed.spawn_until("run right.yaml", "hold b"));
    bed.unstall("hold a");
    left.await_words("must wait");
    bed.unstall("hold b");
    right.exits(1).says("That is a deadlock");
    left.exits(0);
    bed.saw("hold a, hold b, left b");
}

#[test]
fn min_available_rounds_up_and_a_list_that_is_too_short_is_a_blocker() {
    let bed = Bed::roll("members: [a, b, c, d, e]\nbudget: {min_available: 50%}");
    assert_eq!(bed.json("plan job.yaml")["rollouts"][0]["max_unavailable"], 2);
    bed.write_roll("short.yaml", "members: {run: echo a}\nbudget: {min_available: 1}");
    assert!(bed.json("plan short.yaml")["blockers"].to_string().contains("min_available"));
    bed.exits(3, "run short.yaml").says("min_available of 1");
    bed.saw("");
    bed.write_roll("both.yaml", "members: [a, b]\nbudget: {min_available: 1, max_unavailable: 1}");
    bed.exits(2, "validate both.yaml").says("min_available");
}

#[test]
fn max_per_rolls_the_shards_in_parallel_and_one_member_of_each_at_a_time() {
    let bed = Bed::roll("members: {file: hosts.csv}\nbudget: {max_per: {shard: 1}}");
    bed.write("hosts.csv", "id,shard\na1,a\na2,a\nb1,b\nb2,b\n");
    let engine = bed.spawn_until("run job.yaml", "patch a1");
    bed.await_line("enable b2");
    bed.ledger().assert_order("enable b1", "drain b2");
    assert_eq!(bed.ledger().acts("a2"), "");
    bed.unstall("patch a1");
    engine.exits(0);
    bed.write("hosts.csv", "id,zone\na1,a\n");
    bed.exits(2, "run job.yaml").says("shard");
}

#[test]
fn plan_warns_of_two_ids_with_one_address() {
    let bed = Bed::roll("members: [{id: a, address: 10.0.0.1}, {id: b, address: 10.0.0.1}]");
    bed.ok("plan job.yaml").says("a, b share an address");
}

#[test]
fn a_group_waits_for_an_instance_that_a_person_has_out() {
    let bed = Bed::grown(json!({}));
    bed.ok("permit acquire i01");
    bed.exits(3, "run job.yaml --set image=v2").says("has i01 out of service for work by hand");
    assert_eq!(bed.ledger().members("destroy"), "");
    bed.ok("permit release i01");
    bed.ok("resume --all");
    assert_eq!((bed.images(), bed.json("members --out")), ("v2 v2 v2".into(), json!([])));
}

#[test]
fn a_member_that_a_listing_hides_while_another_has_it_out_still_counts_and_has_its_turn() {
    let bed = Bed::roll("members: {run: cat listed}\nbudget: {canary: 1, approve_after_canary: true}");
    bed.write("listed", "a\nb\nc\n");
    bed.exits(3, "run job.yaml");
    bed.ok("permit acquire b");
    bed.write("listed", "a\nc\n");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("has b out of service for work by hand");
    assert_eq!(bed.ledger().members("patch"), "a");
    bed.write("listed", "a\nb\nc\n");
    bed.ok("permit release b");
    bed.ok("resume job");
    assert_eq!(bed.ledger().members("patch"), "a b c");
}

#[test]
fn the_canary_is_a_share_of_the_members_that_only_chooses() {
    let bed = Bed::roll(
        "members: {run: seq 12}\nbudget: {max_unavailable: 25%, canary: 25%, approve_after_canary: true}",
    );
    bed.exits(3, "run job.yaml --only 1,2,3").says("the canary has passed");
    assert_eq!(bed.ledger().members("patch"), "1");
}

#[test]
fn a_later_child_asks_for_the_hold_that_an_earlier_one_has_left() {
    let bed = Bed::workflow("steps: [{name: one, use: first.yaml}, {name: two, use: second.yaml}]");
    bed.write_roll("first.yaml", "members: [a, b]\nbudget: {max_unavailable: 2, max_failures: 1}");
    bed.write("second.yaml", "kind: rolling-update\nmembers: [a]\neach: [{run: act tune}]");
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml --id both").says("rollbook release both --member a");
    bed.ok("release both --member a");
    bed.exits(5, "resume both");
    assert_eq!(bed.ledger().acts("a"), "drain patch enable tune");
}

#[test]
fn a_later_run_of_the_fleet_can_exclude_a_member_that_was_left_drained() {
    let bed = left_drained("");
    bed.ok("run job.yaml --exclude b").says("does not count against the budget");
    assert_eq!((bed.ledger().members("patch"), bed.status("v1").holds()), ("a c".into(), "drain b".into()));
}

#[test]
fn what_an_ended_run_saw_down_binds_nobody() {
    let bed = Bed::roll("members: [a, b, c]\non_failure: fail\nbudget: {max_unavailable: 2}");
    bed.touch("c.down");
    bed.spoil("patch a");
    bed.exits(1, "run job.yaml --only a");
    bed.remove("c.down");
    bed.ok("permit acquire b");
}
