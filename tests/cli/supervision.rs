//! Groups with `every`.

use serde_json::{Value, json};

use crate::harness::*;

/// A supervisor whose group of three is up, with an empty ledger.
fn supervised(mut changes: Value) -> (Bed, Process) {
    changes["every"] = json!("100ms");
    let bed = Bed::with(&group(changes));
    let run = bed.spawn("run job.yaml");
    await_members(&bed, "i01 i02 i03");
    bed.await_looks("cloud", 2);
    bed.clear_ledger();
    (bed, run)
}

#[track_caller]
fn await_members(bed: &Bed, ids: &str) {
    let members = ids.split(' ').map(|id| format!("{id} succeeded")).collect::<Vec<_>>().join(", ");
    bed.await_status("job", &members, |status| status.members() == members);
    assert_eq!(bed.instances(), ids);
}

#[test]
fn a_vanished_member_is_replaced_and_quiet_looks_write_nothing() {
    let (bed, _run) = supervised(json!({}));
    bed.assert_quiet("job", "cloud");
    bed.remove("cloud/i02");
    await_members(&bed, "i01 i03 i04");
    bed.assert_quiet("job", "cloud");
    bed.saw("create i04");
}

#[test]
fn a_member_that_stays_unhealthy_is_replaced() {
    let (bed, _run) = supervised(json!({"health": {"timeout": "1500ms"}}));
    bed.touch("i02.down");
    await_members(&bed, "i01 i03 i04");
    bed.saw("drain i02, destroy i02, create i04");
}

#[test]
fn a_listing_that_fails_for_longer_than_settle_degrades_the_run_and_changes_nothing() {
    let (bed, _run) = supervised(json!({}));
    bed.touch("cloud.broken");
    bed.await_status("job", "to be degraded", |status| status.mentions("degraded"));
    bed.assert_quiet("job", "cloud");
    bed.remove("cloud.broken");
    bed.await_status("job", "to recover", |status| !status.mentions("degraded"));
    bed.await_looks("cloud", 3);
    bed.saw("");
}

#[test]
fn a_name_has_one_run_which_takes_the_new_definition() {
    let (bed, _run) = supervised(json!({}));
    assert_eq!(bed.ok("submit job.yaml --set size=4").stdout.trim(), "job-group");
    await_members(&bed, "i01 i02 i03 i04");
    assert_eq!(column(&bed.json("list"), "id"), ["job-group"]);
}

#[test]
fn a_new_definition_in_mid_roll_ends_with_every_member_on_it() {
    let (bed, _run) = supervised(json!({"budget": {"max_surge": 1}}));
    bed.stall("create i05");
    bed.ok("submit job.yaml --set image=v2");
    bed.await_line("create i05");
    bed.ok("submit job.yaml --set image=v3");
    bed.unstall("create i05");
    until("three of v3", || bed.images() == "v3 v3 v3");
    assert_eq!(bed.instances(), "i06 i07 i08");
    let ledger = bed.ledger();
    let changes = ledger.iter().filter_map(|line| line.split(' ').next()).filter(|act| *act != "drain");
    assert_eq!(Vec::from_iter(changes), ["create", "destroy"].repeat(5), "the surge is one");
}

#[test]
fn a_new_definition_frees_a_roll_that_is_stuck_on_a_bad_image() {
    let (bed, _run) = supervised(json!({}));
    bed.ok("submit job.yaml --set image=bad");
    bed.await_line("create i04");
    bed.ok("submit job.yaml --set image=v1");
    await_members(&bed, "i02 i03 i05");
}

#[test]
fn the_supervisor_keeps_up_the_spec_of_another_run_that_updated_the_group() {
    let (bed, _run) = supervised(json!({}));
    bed.write("update.yaml", "kind: workflow\nsteps: [{use: job.yaml, params: {image: v2}}]");
    bed.ok("run update.yaml");
    bed.remove("cloud/i04");
    bed.await_line("create i07");
    bed.await_looks("cloud", 5);
    assert_eq!((&*bed.instances(), &*bed.images()), ("i05 i06 i07", "v2 v2 v2"));
}

#[test]
fn once_leaves_after_one_convergence_and_fails_if_the_listing_does() {
    let bed = Bed::with(&group(json!({"every": "100ms"})));
    bed.ok("run job.yaml --once");
    bed.ok("run job.yaml --once --set image=v2");
    assert_eq!(bed.images(), "v2 v2 v2");
    bed.touch("cloud.broken");
    bed.exits(1, "run job.yaml --once").says("the cloud is away");
}

#[test]
fn destroy_ends_the_supervision_so_that_nothing_grows_back() {
    let (bed, run) = supervised(json!({}));
    bed.ok("destroy job.yaml --yes");
    until("the supervisor to end", || bed.running("rollbook") == 0);
    drop(run);
    assert_eq!((&*bed.instances(), &*bed.ledger().members("create")), ("", ""));
}

#[test]
fn a_health_check_that_fails_for_all_costs_no_more_members_than_the_budget() {
    let (bed, _run) = supervised(json!({"health": {"run": "test ! -e outage", "timeout": "1500ms"}}));
    bed.touch("outage");
    bed.await_state("job", "waiting");
    bed.saw("drain i01, destroy i01, create i04");
}

#[test]
fn a_listing_that_stays_empty_past_settle_creates_nothing_and_its_question_goes_once_it_recovers() {
    let (bed, run) = supervised(json!({}));
    bed.touch("cloud.stale");
    run.exits(3).says("lists none of the instances");
    let _run = bed.spawn("resume job --wait");
    bed.await_looks("cloud", 3);
    bed.remove("cloud.stale");
    bed.await_status("job", "no question", |status| status.waits().is_empty());
    bed.saw("");
}

#[test]
fn a_repair_that_fails_does_not_roll_the_group_back() {
    let (bed, run) = supervised(json!({"on_failure": "rollback", "health": {"timeout": "1500ms"}}));
    bed.touch("i04.down");
    bed.remove("cloud/i02");
    run.exits(3);
    assert_eq!(bed.instances(), "i01 i03 i04");
}

#[test]
fn a_field_that_changes_with_every_listing_neither_keeps_a_group_busy_nor_fills_its_history() {
    for field in [r#"s/^{/{"host_uptime":NOW,/"#, r#"s/"tags":{/&"heartbeat":"NOW",/"#] {
        let list = format!(r#"cloud list | sed '{field}' | sed "s/NOW/$(date +%s%N)/""#);
        let bed = Bed::grown(json!({"every": null, "group": {"provider": {"commands": {"list": list}}}}));
        bed.write(
            "job.yaml",
            &group(json!({"every": "100ms", "group": {"provider": {"commands": {"list": list}}}})),
        );
        let _run = bed.spawn("run job.yaml");
        bed.assert_quiet("job-group", "cloud");
        bed.saw("");
    }
}

#[test]
fn a_degraded_group_shows_its_present_error() {
    let bed = Bed::with(&group(
        json!({"every": "100ms", "group": {"provider": {"commands": {"list": "cat why >&2; false"}}}}),
    ));
    bed.write("why", "refused");
    let _run = bed.spawn("run job.yaml");
    bed.await_status("job", "the first error", |status| status.mentions("refused"));
    bed.write("why", "expired");
    bed.await_status("job", "the second error", |status| status.mentions("expired"));
}
