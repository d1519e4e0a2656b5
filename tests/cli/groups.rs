//! Rolling updates by replacement.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::*;

/// The fewest instances that were ever checked and not drained, from the first drain on.
fn fewest_serving(bed: &Bed) -> usize {
    let (ledger, mut serving, mut drained) = (bed.ledger(), BTreeSet::new(), BTreeSet::new());
    let counts = ledger.iter().filter_map(|line| {
        let (act, id) = line.split_once(' ')?;
        match act {
            "check" => _ = serving.insert(id),
            "drain" => _ = drained.insert(id),
            _ => {}
        }
        (act == "drain").then(|| serving.difference(&drained).count())
    });
    counts.min().unwrap()
}

#[test]
fn a_group_is_created_with_its_tags_and_a_second_run_changes_nothing() {
    let bed = Bed::grown(json!({}));
    assert_eq!(bed.instance_fields("/tags/rollbook.group"), "job job job");
    assert_eq!(bed.instance_fields("/tags/rollbook.key"), bed.instance_fields("/key"));
    let hash = bed.json("plan job.yaml")["groups"][0]["hash"].clone();
    assert_eq!(bed.instance_fields("/tags/rollbook.hash"), [text(&hash); 3].join(" "));
    bed.ok("run job.yaml");
    bed.saw("");
    assert_eq!(bed.status("job").members(), "i01 succeeded, i02 succeeded, i03 succeeded");
}

#[test]
fn a_group_grows_and_shrinks_to_nothing_without_replacing() {
    let bed = Bed::grown(json!({}));
    bed.ok("run job.yaml --set size=4");
    bed.saw("create i04");
    bed.ok("run job.yaml --set size=0");
    assert_eq!((&*bed.instances(), &*bed.ledger().acts("i02")), ("", "drain destroy"));
}

#[test]
fn shrinking_takes_the_unhealthy_and_then_the_stale() {
    let bed = Bed::grown(json!({"group": {"max_parallel": 1}}));
    bed.plant("old", json!({"rollbook.group": "job", "rollbook.hash": "earlier"}));
    bed.touch("i03.down");
    bed.ok("plan job.yaml --set size=2").says("remove").says("i03").says("old");
    bed.ok("run job.yaml --set size=2");
    bed.saw("drain i03, destroy i03, drain old, destroy old");
}

#[test]
fn each_logical_id_has_one_instance_through_a_roll_and_a_change_of_the_list() {
    let with = |ids| json!({"group": {"size": null, "logical_ids": ids, "max_parallel": 1}});
    let bed = Bed::grown(with(["a", "b"]));
    bed.ok("run job.yaml --set image=v2");
    bed.saw("drain i01, destroy i01, create i03, drain i02, destroy i02, create i04");
    assert_eq!(bed.instance_fields("/logical_id"), "a b");
    bed.clear_ledger();
    bed.write("job.yaml", &group(with(["c", "b"])));
    bed.ok("run job.yaml --set image=v2");
    bed.saw("create i05, drain i03, destroy i03");
    assert_eq!(bed.instance_fields("/logical_id"), "b c");
}

#[test]
fn a_surge_uses_its_room_and_no_more_and_keeps_all_serving() {
    let changes =
        json!({"params": {"size": 5}, "budget": {"max_surge": "25%"}, "health": {"run": "act check"}});
    let bed = Bed::with(&group(changes));
    bed.ok("run job.yaml");
    let run = bed.spawn_until("run job.yaml --set image=v2", "create i06");
    bed.await_line("create i07");
    bed.unstall("create i06");
    run.exits(0);
    assert_eq!((bed.ledger().peak("create", "destroy"), fewest_serving(&bed)), (7, 5));
    assert_eq!(bed.images(), "v2 v2 v2 v2 v2");
}

#[test]
fn destroying_first_uses_its_budget_and_no_more_and_never_passes_the_size() {
    let changes =
        json!({"params": {"size": 5}, "budget": {"max_unavailable": 2}, "health": {"run": "act check"}});
    let bed = Bed::with(&group(changes));
    bed.ok("run job.yaml");
    let run = bed.spawn_until("run job.yaml --set image=v2", "drain i01");
    bed.await_line("drain i02");
    bed.unstall("drain i01");
    run.exits(0);
    assert_eq!((bed.ledger().peak("create", "destroy"), fewest_serving(&bed)), (5, 3));
    assert_eq!(bed.images(), "v2 v2 v2 v2 v2");
}

#[test]
fn skip_drain_applies_to_replacing_and_not_to_shrinking() {
    let bed = Bed::grown(json!({"params": {"size": 2}, "group": {"skip_drain": true}}));
    bed.ok("run job.yaml --set size=1 --set image=v2");
    bed.saw("drain i01, destroy i01, destroy i02, create i03");
}

#[test]
fn a_drains_release_follows_the_destroy() {
    let drain = json!([{"run": "act mute", "release": "act unmute"}]);
    let bed = Bed::grown(json!({"params": {"size": 1}, "group": {"drain": drain}}));
    bed.ok("run job.yaml --set image=v2");
    assert_eq!(bed.ledger().acts("i01"), "mute destroy unmute");
}

#[test]
fn a_count_gate_starts_again_after_a_bad_poll() {
    let poll = "act check; echo >>$MEMBER_ID.polls; test $(wc -l <$MEMBER_ID.polls) -ne 3";
    let bed = Bed::grown(
        json!({"params": {"size": 1}, "budget": {"max_surge": 1}, "health": {"run": poll, "count": 3}}),
    );
    let _run = bed.spawn_until("run job.yaml --set image=v2", "drain i01");
    assert_eq!(bed.ledger().count("check i02"), 6);
}

#[test]
fn a_duration_gate_keeps_the_old_member_for_that_long() {
    let bed = Bed::grown(json!({
        "params": {"size": 1},
        "group": {"drain": [{"run": "date +%s%N >drained"}]},
        "budget": {"max_surge": 1},
        "health": {"run": "date +%s%N >>$MEMBER_ID.polls", "duration": "700ms"},
    }));
    bed.ok("run job.yaml --set image=v2");
    let first = |file| bed.read(file).lines().next().unwrap().parse::<u64>().unwrap();
    assert!(first("drained") - first("i02.polls") >= 700_000_000);
}

#[test]
fn max_parallel_caps_the_members_under_way() {
    let changes =
        json!({"params": {"size": 6}, "group": {"max_parallel": 2}, "health": {"run": "act check"}});
    let bed = Bed::with(&group(changes));
    let run = bed.spawn_until("run job.yaml", "create i01");
    bed.await_line("check i06");
    bed.unstall("create i01");
    run.exits(0);
    assert_eq!(bed.ledger().peak("create", "check"), 2);
}

#[test]
fn the_engines_own_host_is_drained_last_and_never_destroyed() {
    let bed = Bed::grown(json!({"group": {"own_host": "i01"}}));
    assert_eq!(bed.json("plan job.yaml --set image=v2")["groups"][0]["spared"], "i01");
    bed.exits(5, "run job.yaml --set image=v2").says("i01");
    bed.saw("drain i02, destroy i02, create i04, drain i03, destroy i03, create i05, drain i01");
    bed.spawn("destroy job.yaml --yes").exits(5);
    assert_eq!(bed.instances(), "i01");
}

#[test]
fn the_engines_own_host_is_known_by_its_name() {
    let bed = Bed::with(&group(json!({})));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    for id in [&*host, "zz"] {
        bed.plant(id, json!({"rollbook.group": "job"}));
    }
    bed.exits(5, "run job.yaml --set size=0");
    assert_eq!(bed.instances(), host);
}

#[test]
fn the_engines_own_host_is_known_by_its_private_dns_name() {
    let bed = Bed::with(&group(json!({})));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    let own = if host.contains('.') { host } else { format!("{host}.ec2.internal") };
    for (id, name) in [("i-1", &*own), ("i-2", "another-host.ec2.internal")] {
        let instance = json!({"id": id, "private_dns": name, "tags": {"rollbook.group": "job"}});
        bed.write(&format!("cloud/{id}"), &format!("{instance}\n"));
    }
    bed.exits(5, "run job.yaml --set size=0");
    assert_eq!(bed.instances(), "i-1");
}

#[test]
fn if_several_instances_have_the_hosts_name_none_goes_until_own_host_says_which() {
    let bed = Bed::with(&group(json!({})));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    for id in ["i-1", "i-2"] {
        let instance =
            json!({"id": id, "hostname": format!("{host}.{id}"), "tags": {"rollbook.group": "job"}});
        bed.write(&format!("cloud/{id}"), &format!("{instance}\n"));
    }
    assert!(bed.json("plan job.yaml --set size=0")["blockers"].to_string().contains("Set `own_host`"));
    let engine = bed.spawn("run job.yaml --set size=0");
    until("the question", || engine.said().stderr.contains("cannot tell whether it runs on one of i-1, i-2"));
    engine.kill();
    assert_eq!(bed.instances(), "i-1 i-2");
    bed.write("job.yaml", &group(json!({"group": {"own_host": "i-1"}})));
    bed.exits(5, "run job.yaml --set size=0 --supersede");
    assert_eq!(bed.instances(), "i-1");
}

#[test]
fn a_surge_whose_drain_failed_ends_at_its_size_with_no_manual_edit() {
    let bed = Bed::grown(json!({"budget": {"max_surge": 3}}));
    bed.spoil("drain i02");
    bed.exits(3, "run job.yaml --set image=v2");
    assert!(bed.instances().contains("i02"));
    bed.mend("drain i02");
    bed.follow_fix(bed.status("job").waits_for("exit status 1"));
    bed.ok("resume job");
    assert_eq!((&*bed.instances(), &*bed.images()), ("i04 i05 i06", "v2 v2 v2"));
}

#[test]
fn a_canary_that_never_turns_healthy_or_never_answers_halts_with_every_old_member_serving() {
    for poll in ["cloud healthy", "cloud healthy || sleep 60"] {
        let health = json!({"run": poll, "timeout": "1500ms", "poll_timeout": "3s"});
        let bed = Bed::grown(json!({"budget": {"max_surge": 2, "canary": 1}, "health": health}));
        bed.exits(3, "run job.yaml --set image=bad");
        bed.saw("create i04");
        bed.ok("rollback job --yes");
        bed.exits(1, "resume job");
        assert_eq!((&*bed.instances(), bed.status("job").state()), ("i01 i02 i03", "rolled-back"));
    }
}

#[test]
fn skipping_a_failed_surge_removes_the_new_instance_and_keeps_the_old() {
    let bed = Bed::grown(
        json!({"params": {"size": 1}, "budget": {"max_surge": 1}, "health": {"timeout": "1500ms"}}),
    );
    bed.exits(3, "run job.yaml --set image=bad");
    bed.ok("skip job");
    bed.exits(5, "resume job");
    assert_eq!(bed.instances(), "i01");
}

#[test]
fn rollback_restores_the_recorded_spec_and_size_whatever_the_file_says_now() {
    let bed = Bed::grown(json!({"params": {"size": 2}}));
    bed.write("job.yaml", &group(json!({"params": {"image": "v2"}})));
    bed.ok("run job.yaml");
    assert_eq!(bed.images(), "v2 v2 v2");
    bed.ok("rollback job --yes");
    bed.exits(1, "resume job");
    assert_eq!(bed.images(), "v1 v1");
}

#[test]
fn a_bad_image_is_rolled_back_by_itself_and_the_destroyed_member_is_made_again() {
    let bed = Bed::grown(json!({"on_failure": "rollback", "health": {"timeout": "1500ms"}}));
    bed.exits(1, "run job.yaml --set image=bad");
    assert_eq!((&*bed.instances(), &*bed.images()), ("i02 i03 i05", "v1 v1 v1"));
}

#[test]
fn a_rollback_that_fails_stops_within_the_budget() {
    let bed = Bed::grown(json!({"health": {"timeout": "1500ms"}}));
    bed.ok("run job.yaml --set image=v2");
    bed.clear_ledger();
    bed.touch("i07.down");
    bed.ok("rollback job --yes");
    bed.exits(3, "resume job");
    bed.saw("drain i04, destroy i04, create i07");
}

#[test]
fn a_roll_that_supersedes_a_half_done_one_ends_with_every_member_on_its_spec() {
    let bed = Bed::grown(json!({"budget": {"max_surge": 1}}));
    let older = bed.spawn_until("run job.yaml --id to-v2 --set image=v2", "create i05");
    let newer = bed.spawn("run job.yaml --id to-v3 --set image=v3 --supersede");
    bed.await_status("to-v3", "to name the holder", |status| status.mentions("to-v2"));
    bed.unstall("create i05");
    older.exits(1);
    newer.exits(0);
    assert_eq!(bed.images(), "v3 v3 v3");
}

#[test]
fn a_member_that_vanishes_while_it_holds_the_slot_frees_it() {
    let bed = Bed::grown(json!({}));
    let run = bed.spawn_until("run job.yaml --set image=v2", "drain i01");
    bed.remove("cloud/i01");
    bed.unstall("drain i01");
    run.exits(0);
    assert_eq!(bed.images(), "v2 v2 v2");
}

#[test]
fn destroy_asks_first_and_then_drains_and_removes_only_the_group() {
    let bed = Bed::grown(json!({}));
    bed.plant("theirs", json!({"rollbook.group": "other"}));
    bed.exits(2, "destroy job.yaml").says("--yes");
    bed.saw("");
    bed.ok("destroy job.yaml --yes");
    assert_eq!((&*bed.instances(), &*bed.ledger().acts("i03")), ("theirs", "drain destroy"));
}

#[test]
fn a_group_and_a_sync_converge_once_as_children() {
    let bed = Bed::workflow("steps: [{use: web.yaml, params: {size: 2}}, {use: zone.yaml}, {run: act done}]");
    bed.write("web.yaml", &group(json!({"every": "100ms", "group": {"max_parallel": 1}})));
    bed.write("zone.yaml", &sync(json!({"members": {"run": null, "group": "web"}, "max_parallel": 1})));
    bed.ok("run job.yaml");
    bed.saw("create i01, create i02, add i01, add i02, done");
}

#[test]
fn a_new_health_check_that_every_old_member_fails_costs_no_more_than_the_budget() {
    let bed = Bed::grown(json!({}));
    bed.write("job.yaml", &group(json!({"health": {"run": "false", "timeout": "500ms"}})));
    bed.exits(3, "run job.yaml --set image=v2");
    bed.saw("drain i01, destroy i01, create i04");
}

#[test]
fn a_destroy_cannot_be_rolled_back() {
    let bed = Bed::grown(json!({}));
    bed.spoil("drain i01");
    bed.exits(3, "destroy job.yaml --yes --set image=v2");
    bed.exits(2, "rollback job --yes").says("has nothing to roll back");
}

#[test]
fn a_shrink_that_has_waited_looks_again_before_it_removes() {
    let bed = Bed::grown(json!({}));
    bed.write("job.yaml", &group(json!({"around": [{"approve": "Go?"}]})));
    bed.exits(3, "run job.yaml --set size=1");
    bed.remove("cloud/i03");
    let run = bed.spawn("resume job --wait");
    until("the run to end", || {
        drop(bed.command("approve job").output().unwrap());
        bed.status("job").state() == "succeeded"
    });
    run.exits(0);
    assert_eq!(bed.instances(), "i02");
}

#[test]
fn a_spec_that_was_given_up_is_not_what_a_later_rollback_returns_to() {
    let changes = json!({"params": {"size": 1}, "budget": {"max_surge": 1}, "health": {"timeout": "1500ms"}});
    let bed = Bed::grown(changes);
    bed.exits(3, "run job.yaml --set image=bad");
    bed.ok("skip job");
    bed.exits(5, "resume job");
    bed.ok("run job.yaml --set image=v3");
    bed.ok("rollback job --yes").says("v1");
    bed.exits(1, "resume job");
    assert_eq!(bed.images(), "v1");
}

#[test]
fn an_instance_that_failed_its_gate_never_displaces_a_serving_one() {
    let changes = json!({"params": {"size": 1}, "budget": {"max_surge": 1}, "health": {"timeout": "1500ms"}});
    let bed = Bed::grown(changes);
    bed.touch("i02.down");
    bed.exits(3, "run job.yaml --set image=v2");
    bed.ok("cancel job");
    bed.remove("i02.down");
    bed.ok("run job.yaml --set image=v2");
    bed.saw("create i02, drain i02, destroy i02, create i03, drain i01, destroy i01");
}

#[test]
fn a_skipped_surge_is_cleared_away_before_the_next_is_made() {
    let bed = Bed::grown(json!({"budget": {"max_surge": 1}, "health": {"timeout": "1500ms"}}));
    bed.exits(3, "run job.yaml --set image=bad");
    bed.ok("skip job");
    bed.exits(3, "resume job");
    bed.saw("create i04, drain i04, destroy i04, create i05");
}

#[test]
fn create_gets_the_spec_and_the_tags_as_variables_unless_one_is_too_long() {
    let create = r#"echo "$SPEC_IMAGE ${SPEC_SCRIPT-unset} $ROLLBOOK_TAGS" > seen; cloud create"#;
    let (script, list) = ("x".repeat(200_000), "cloud list | tr -s x");
    let changes = json!({"size": 1, "spec": {"script": script}, "provider": {"commands": {"create": create, "list": list}}});
    let bed = Bed::grown(json!({"group": changes}));
    let [hash, key] = ["hash", "key"].map(|tag| bed.instance_fields(&format!("/tags/rollbook.{tag}")));
    assert_eq!(
        bed.read("seen"),
        format!("v1 unset rollbook.group=job,rollbook.hash={hash},rollbook.key={key}\n")
    );
    assert!(bed.instance_fields("/spec/script") == script);
}
