//! What rollbook does to keep its costs in proportion to a large fleet, and that the result is the same.

use serde_json::json;

use crate::harness::*;

fn ids(members: usize) -> Vec<String> {
    (0..members).map(|number| format!("m{number:03}")).collect()
}

/// A roll of 400 members. Each listing adds a line to `looks`, and has its own number in the field `look`.
fn listed_roll(fields: &str) -> Bed {
    let bed = Bed::with(&format!("kind: rolling-update\nmembers: {{run: sh source}}\n{}", unindent(fields)));
    let source = r#"
        echo >> looks; echo id,role,look
        seq -f m%03.0f 0 399 | awk -v primary=$(cat primary) -v look=$(wc -l < looks) \
            '{ print $0 "," ($0 == primary ? "primary" : "replica") "," look }'
    "#;
    bed.write("source", source);
    bed.write("primary", "m000");
    bed
}

#[test]
fn last_follows_a_role_that_moves_to_the_very_next_member() {
    let bed = listed_roll(
        "
        last: member.role == 'primary'
        each: [{run: 'act patch; if [ $MEMBER_ID = m200 ]; then echo m201 > primary; sleep 0.05; fi'}]
        ",
    );
    bed.ok("run job.yaml");
    let mut patched = Vec::from_iter(bed.ledger().members("patch").split(' ').map(String::from));
    assert_eq!(patched.last().unwrap(), "m201");
    patched.sort();
    assert_eq!(patched, ids(400));
}

#[test]
fn a_field_that_always_differs_is_fresh_for_each_member_and_is_not_recorded_for_all() {
    let bed = listed_roll(
        r#"
        last: member.role == 'primary'
        each: [{run: 'test "$MEMBER_LOOK" -eq $(wc -l < looks)'}]
        "#,
    );
    bed.ok("run job.yaml");
    let recorded = bed.ok("history job --json").stdout.matches(r#""look""#).count();
    assert!(recorded < 400 * 20, "{recorded} members were recorded");
}

#[test]
fn a_field_that_the_health_poll_may_read_is_recorded_for_all() {
    let web = Web::start(|line, _| Some((if line.ends_with("/down") { 503 } else { 200 }, "")));
    let over_http = format!("http: {{url: 'http://{}/{{{{ member.status }}}}'}}", web.address);
    for poll in ["run: sh poll", &over_http] {
        let bed = listed_roll(&format!(
            "last: member.id == 'm000'\neach: [{{run: 'act patch; sleep 0.05'}}]\nhealth: {{{poll}, interval: 10ms}}"
        ));
        bed.write("poll", r#"test "$MEMBER_STATUS" != down"#);
        // The status of all differs in the first three listings, and then the last 300 are down.
        let source = r#"
            echo >> looks; echo id,status
            seq 0 399 | awk -v look=$(wc -l < looks) \
                '{ printf "m%03d,%s\n", $0, (look > 3 && $0 >= 100 ? "down" : "up" look) }'
        "#;
        bed.write("source", source);
        bed.exits(3, "run job.yaml").says("down");
        assert!(bed.ledger().members("patch").split(' ').count() < 15);
    }
}

/// The sync `job` has enrolled 70 members, and `roll.yaml` withdraws and patches these.
fn withdrawing(members: &str, changes: serde_json::Value) -> Bed {
    let bed = Bed::enrolled(&ids(70).join(" "), changes);
    let each = "[{name: leave, withdraw: job}, {name: patch, run: act patch}]";
    bed.write("roll.yaml", &format!("kind: rolling-update\nmembers: [{members}]\neach: {each}"));
    bed
}

#[test]
fn a_member_leaves_a_large_sync_and_returns_on_a_sample_of_it() {
    for changes in [json!({}), json!({"members": ids(70)})] {
        let bed = withdrawing("m000, m069", changes);
        let _sync = bed.spawn("run job.yaml");
        bed.ok("run roll.yaml");
        bed.saw("remove m000, patch m000, add m000, remove m069, patch m069, add m069");
        bed.ok("history roll").omits("a sample was not conclusive");
    }
}

#[test]
fn a_sample_whose_members_have_no_entries_gives_way_to_the_whole_sync() {
    for changes in [json!({}), json!({"members": ids(70)})] {
        let bed = withdrawing("m069", changes);
        ids(40).iter().for_each(|id| bed.remove(&format!("dns/{id}")));
        bed.ok("run roll.yaml");
        bed.saw("remove m069, patch m069, add m069");
        bed.ok("history roll").says("a sample was not conclusive");
    }
}

#[test]
fn min_members_holds_in_a_large_sync() {
    let bed = withdrawing("m069", json!({"brakes": {"min_members": 60}}));
    ids(10).iter().for_each(|id| bed.remove(&format!("dns/{id}")));
    bed.exits(3, "run roll.yaml").says("that would leave 59, and min_members is 60");
    bed.saw("");
}

#[test]
fn creates_that_overlap_share_listings_and_each_finds_its_own_instance() {
    let commands = json!({"create": "cloud create > /dev/null", "list": "sleep 0.2; cloud list"});
    let group_of = json!({"max_parallel": 40, "provider": {"commands": commands, "settle": "30s"}});
    let bed = Bed::with(&group(json!({"params": {"size": 40}, "group": group_of})));
    bed.ok("run job.yaml");
    assert_eq!((bed.keys().len(), bed.instances().split(' ').count()), (40, 40));
    assert!(bed.read("cloud.looks").len() < 30);
}
