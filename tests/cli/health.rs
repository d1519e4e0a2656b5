//! What counts as down, and how old a view of health may be when a member is taken.

use crate::harness::*;

/// A roll whose patch mends its member, and whose gate is `poll`.
fn gated(members: &str, poll: &str, rest: &str) -> Bed {
    Bed::with(&format!(
        "kind: rolling-update\nmembers: {members}\neach: [{{run: act patch; rm -f $MEMBER_ID.down}}]\n\
         health: {{run: '{poll}', interval: 20ms, timeout: 2s}}\n{rest}"
    ))
}

const IS_UP: &str = "test ! -e $MEMBER_ID.down";

#[test]
fn one_lost_poll_does_not_make_a_healthy_member_free_to_take() {
    let bed = gated("[a, b, c]", &format!("! rm $MEMBER_ID.blip 2>/dev/null && {IS_UP}"), "");
    ["a.blip", "c.down"].iter().for_each(|file| bed.touch(file));
    bed.ok("run job.yaml");
    bed.saw("patch c, patch a, patch b");
}

#[test]
fn one_lost_poll_does_not_let_a_rollback_take_a_member_that_has_recovered() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, d]
        each: [{run: act patch; rm -f d.down, undo: act revert}, {run: act reboot}]
        health: {run: 'test ! -e $MEMBER_ID.down && ! rm $MEMBER_ID.lost', interval: 50ms}
        ",
    );
    bed.touch("d.down");
    let engine = bed.spawn_until("run job.yaml", "reboot d");
    ["a.down", "d.lost"].iter().for_each(|file| bed.touch(file));
    bed.ok("rollback job --yes");
    bed.unstall("reboot d");
    engine.exits(3).says("members that are down use up the budget");
    bed.saw("patch d, reboot d");
    bed.remove("a.down");
    bed.exits(1, "resume job");
    bed.saw("patch d, reboot d, revert d");
}

#[test]
fn one_lost_poll_does_not_keep_an_accepted_member_free_to_take() {
    let bed = gated("[a, b, c]", &format!("! rm $MEMBER_ID.blip 2>/dev/null && {IS_UP}"), "");
    ["a.down", "b.down"].iter().for_each(|file| bed.touch(file));
    bed.exits(3, "run job.yaml");
    bed.ok("approve job");
    bed.remove("a.down");
    bed.touch("a.blip");
    bed.ok("resume job");
    bed.saw("patch b, patch a, patch c");
}

#[test]
fn a_member_that_is_down_is_named_with_what_its_poll_said() {
    let bed = gated("[a, b]", "test $MEMBER_ID = c || { echo no leader >&2; exit 1; }", "");
    bed.exits(3, "run job.yaml").says("down (exit status 1: no leader)");
}

#[test]
fn an_accepted_member_does_not_go_on_past_the_budget_after_a_wait() {
    let bed = Bed::with(&format!(
        "kind: rolling-update\nmembers: [a, b, c]\neach: [{{approve: go?}}, {{run: act reboot}}]\n\
         health: {{run: '{IS_UP}', interval: 50ms}}"
    ));
    ["a.down", "b.down"].iter().for_each(|file| bed.touch(file));
    bed.exits(3, "run job.yaml");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("go?");
    ["a.down", "b.down"].iter().for_each(|file| bed.remove(file));
    bed.touch("c.down");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("other members are down now");
    bed.saw("");
}

#[test]
fn an_instance_that_was_down_before_a_wait_does_not_go_on_past_the_budget() {
    let drain = serde_json::json!([{"approve": "go?"}, {"run": "act drain"}]);
    let bed = Bed::grown(serde_json::json!({"group": {"drain": drain, "max_parallel": 1}}));
    bed.touch("i01.down");
    bed.exits(3, "run job.yaml --set image=v2").says("i01");
    bed.remove("i01.down");
    bed.touch("i02.down");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("i02");
    bed.saw("");
}

#[test]
fn with_more_down_than_the_budget_allows_nobody_is_taken_until_a_person_accepts_them() {
    let bed = gated("[a, b, c]", IS_UP, "");
    ["b.down", "c.down"].iter().for_each(|file| bed.touch(file));
    assert!(bed.json("plan job.yaml")["blockers"].to_string().contains("b, c"));
    bed.exits(3, "run job.yaml").says("they may still be serving").says("after_update");
    bed.saw("");
    bed.ok("approve job --member c");
    bed.ok("resume job");
    bed.saw("patch c, patch b, patch a");
}

#[test]
fn a_check_of_the_whole_cluster_that_is_red_takes_nobody() {
    let bed = gated("[a, b, c]", "! ls *.down", "");
    bed.touch("c.down");
    assert_ne!(bed.json("plan job.yaml")["blockers"].as_array().unwrap().len(), 0);
    bed.exits(3, "run job.yaml").says("3 members are down");
    bed.saw("");
}

#[test]
fn an_approval_covers_only_the_members_that_it_named() {
    let bed = gated("[a, b, c, d]", IS_UP, "");
    ["b.down", "c.down"].iter().for_each(|file| bed.touch(file));
    bed.exits(3, "run job.yaml");
    bed.ok("approve job");
    ["a.down", "d.down"].iter().for_each(|file| bed.touch(file));
    bed.exits(3, "resume job").says("Take a, d out of service anyway?");
    bed.saw("patch b, patch c");
}

#[test]
fn members_that_only_leaves_out_count_until_a_person_names_them() {
    let bed = gated("[a, b, c]", IS_UP, "");
    bed.touch("a.down");
    assert!(bed.json("plan job.yaml --only c")["blockers"].to_string().contains(": a"));
    bed.exits(3, "run job.yaml --only c").says("a is down");
    bed.saw("");
    bed.ok("skip job --member a").says("no longer counts");
    bed.ok("resume job");
    bed.ok("run job.yaml --exclude a").says("not counted against the budget: a");
    bed.saw("patch c, patch b, patch c");
}

#[test]
fn a_member_that_is_excluded_while_it_is_up_still_counts() {
    let bed = gated("[a, b, c]", IS_UP, "");
    let engine = bed.spawn_until("run job.yaml --exclude a", "patch b");
    bed.touch("a.down");
    bed.unstall("patch b");
    engine.exits(3).says("a is down");
    bed.saw("patch b");
}

#[test]
fn an_update_that_fails_just_after_its_gate_stops_the_roll_and_the_last_member_too() {
    let passes_once = "test ! -e $MEMBER_ID.down; if [ -e $MEMBER_ID.new ]; then touch $MEMBER_ID.down; fi";
    for (members, words) in [("[a, b]", "leaves no room"), ("[a]", "the rollout cannot succeed")] {
        let bed = gated(members, passes_once, "");
        bed.write("job.yaml", &bed.read("job.yaml").replace("rm -f $MEMBER_ID.down", "touch $MEMBER_ID.new"));
        bed.exits(3, "run job.yaml").says(words);
        bed.saw("patch a");
    }
}

#[test]
fn a_poll_that_hangs_does_not_hide_a_member_that_has_gone_down_meanwhile() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b, z]
        budget: {max_unavailable: 2, canary: 1}
        each: [{run: act patch; touch $MEMBER_ID.new}]
        health:
          run: |
            if [ $MEMBER_ID = z ]; then for new in *.new; do touch ${new%.new}.down; done; sleep 60; fi
            test ! -e $MEMBER_ID.down
          poll_timeout: 2s
        ",
    );
    bed.exits(3, "run job.yaml --only a,b").says("a is down");
    bed.saw("patch a");
}

#[test]
fn nothing_is_disrupted_on_a_view_from_before_a_wait_for_a_person() {
    let bed = gated("[a, b]", IS_UP, "");
    bed.write("job.yaml", &bed.read("job.yaml").replace("each: [", "each: [{approve: go?}, "));
    bed.exits(3, "run job.yaml");
    bed.touch("b.down");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("a has waited for a person, and other members are down now");
    bed.saw("");
    bed.remove("b.down");
    bed.exits(3, "resume job").says("go?");
    bed.saw("patch a");
}

#[test]
fn in_a_fleet_of_32_every_take_follows_a_poll_of_all_the_others() {
    let bed = gated("{run: seq 32}", "echo poll $MEMBER_ID >> ledger", "");
    bed.ok("run job.yaml");
    let ledger = bed.ledger();
    let between_takes = Vec::from_iter(ledger.split(|line| line.starts_with("patch")));
    assert_eq!(between_takes.len(), 33);
    for polls in between_takes {
        assert_eq!(std::collections::BTreeSet::from_iter(polls).len(), 32);
    }
}

#[test]
fn a_large_fleet_gets_at_most_50_polls_for_each_member() {
    let web = Web::start(|_, _| Some((200, "")));
    let bed = Bed::with(&format!(
        "kind: rolling-update\nmembers: {{run: seq 200}}\neach: [{{sleep: 1ms}}]\nhealth: {{http: 'http://{}/{{{{ member.id }}}}'}}",
        web.address
    ));
    bed.ok("run job.yaml");
    assert!((600..=200 * 50).contains(&web.requests().len()), "{}", web.requests().len());
}

#[test]
#[ignore = "needs sshd"]
fn forty_members_behind_one_sshd_are_not_taken_for_down() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: {run: seq -f m%g 40}\nssh: {config: ssh_config}\n\
         each: [{run: act patch}]\nhealth: {ssh: 'true'}",
    );
    let _sshd = Sshd::start(&bed);
    bed.ok("run job.yaml --only m1").omits("seen down");
    bed.saw("patch m1");
}
