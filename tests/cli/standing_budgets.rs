//! `kind: budget`: a limit that every run and every permit obeys.

use serde_json::json;

use crate::harness::*;

const HEALTH: &str = r#"health: {run: 'test ! -e "$MEMBER_ID.dead"', interval: 50ms, timeout: 500ms}"#;

/// A bed with the budget `db` in force, and a `job.yaml` that would take all its members at once.
fn guarded(fields: &str) -> Bed {
    let bed = Bed::roll("members: [a, b, c]\nbudget: {max_unavailable: 100%}");
    bed.write("listed", "a\nb\nc\n");
    bed.write("db.yaml", &format!("kind: budget\nname: db\n{fields}"));
    bed.ok("submit db.yaml");
    bed
}

#[test]
fn of_two_members_that_are_retried_under_a_later_budget_the_drained_one_goes_first() {
    let bed = Bed::with(
        "
        kind: rolling-update
        members: [a, b]
        budget: {max_unavailable: 2}
        each: [{check: {run: act look, timeout: 200ms, interval: 1s}}, {run: act drain, release: act enable}, {run: act patch}]
        ",
    );
    bed.spoil("look a");
    bed.spoil("patch b");
    bed.exits(3, "run job.yaml --id job");
    bed.write(
        "db.yaml",
        &format!("kind: budget\nname: db\nmembers: [a, b, c]\nmax_unavailable: 1\n{HEALTH}"),
    );
    bed.ok("submit db.yaml");
    bed.mend("look a");
    bed.mend("patch b");
    bed.write("a.dead", "");
    bed.ok("retry job --all");
    bed.exits(3, "resume job");
    bed.remove("a.dead");
    bed.ok("resume job");
    assert_eq!(bed.ledger().members("enable"), "b a");
}

#[test]
fn a_later_budget_binds_a_member_whose_inherited_hold_may_not_be_in_force() {
    let bed = Bed::with("{kind: rolling-update, members: [b], each: [{approve: 'go?'}, {run: act patch}]}");
    let earlier = json!({
        "kind": "rolling-update",
        "members": ["a", "b"],
        "budget": {"max_unavailable": 2},
        "each": [{"run": "act drain", "release": {"run": "act enable", "retry": 1}}],
    });
    bed.write("earlier.yaml", &earlier.to_string());
    bed.spoil("enable a");
    bed.spoil("enable b");
    bed.exits(3, "run earlier.yaml --id earlier");
    bed.ok("cancel earlier");
    bed.exits(1, "resume earlier");
    bed.exits(3, "run job.yaml --id job").says("should this run take it over");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("go?");

    bed.write("db.yaml", "{kind: budget, members: [a, b], max_unavailable: 1}");
    bed.ok("submit db.yaml");
    bed.ok("approve job");
    bed.exits(3, "resume job").says("budget db has no room");
    assert_eq!(bed.ledger().members("patch"), "");

    bed.mend("enable b");
    bed.ok("release earlier --member a --forget");
    bed.exits(1, "resume earlier");
    bed.ok("resume job");
    assert_eq!(bed.ledger().members("patch"), "b");
}

#[test]
fn the_status_of_a_budget_shows_its_limit_and_its_members() {
    let bed = guarded(&format!("members: [a, b, c]\nmin_available: 2\n{HEALTH}"));
    bed.ok("status db-budget").says("a, b, c").says("min_available").omits("max_unavailable");
    bed.write("db.yaml", "kind: budget\nname: db\nmembers: {run: cat listed}\nmax_unavailable: 50%");
    bed.ok("submit db.yaml");
    assert_eq!(
        bed.json("status db-budget")["standing_budget"],
        json!({"name": "db", "max_unavailable": "50%", "min_available": null, "max_per": {}, "members": null, "checks": []})
    );
    bed.ok("cancel db-budget");
    bed.ok("status db-budget").omits("Standing budget");
}

#[test]
fn a_loose_rollout_keeps_to_the_budget_until_its_owner_changes_or_ends_it() {
    let bed = guarded("members: [a, b, c]\nmin_available: 2");
    assert_eq!(bed.status("db-budget").state(), "in-force");
    bed.ok("plan job.yaml").says("db");
    assert_eq!(bed.json("rehearse job.yaml")["fleets"][0]["most_down"], 1);
    let engine = bed.spawn_until("run job.yaml", "patch a");
    engine.await_words("budget db");
    bed.saw("drain a, patch a");

    bed.stall("patch b");
    bed.write("db.yaml", "kind: budget\nname: db\nmembers: [a, b, c]\nmax_unavailable: 2");
    bed.ok("submit db.yaml");
    bed.await_line("patch b");
    engine.await_words("at most 2");
    assert_eq!(bed.ledger().acts("c"), "");

    bed.ok("cancel db-budget");
    bed.await_line("enable c");
    ["patch a", "patch b"].iter().for_each(|line| bed.unstall(line));
    engine.exits(0);
}

#[test]
fn a_budget_binds_a_run_that_was_under_way_before_it() {
    let bed = Bed::roll("members: [a, b, c]");
    let engine = bed.spawn_until("run job.yaml", "patch a");
    bed.write("db.yaml", &format!("kind: budget\nname: db\nmembers: [b, c, z]\n{HEALTH}"));
    bed.touch("z.dead");
    bed.ok("submit db.yaml");
    bed.unstall("patch a");
    engine.exits(3).says("budget db has no room").says("down: z");
    bed.saw("drain a, patch a, enable a");
}

#[test]
fn a_plan_shows_a_full_budget_that_only_later_members_are_in() {
    let bed = guarded(&format!("members: [b, c]\n{HEALTH}"));
    assert_eq!(bed.json("plan job.yaml")["blockers"], json!([]));
    bed.touch("c.dead");
    bed.ok("plan job.yaml").says("b must wait, because budget db has no room");
}

#[test]
fn a_plan_shows_no_blocker_for_a_drained_member_that_the_run_returns_to_service_first() {
    let bed = Bed::roll("members: [a, b, c]\non_failure: fail");
    bed.write("db.yaml", &format!("kind: budget\nname: db\nmembers: [b, c]\n{HEALTH}"));
    bed.ok("submit db.yaml");
    bed.spoil("patch a");
    bed.exits(1, "run job.yaml");
    bed.mend("patch a");
    bed.ok("members --out").says("a ");
    assert_eq!(bed.json("plan job.yaml")["blockers"], json!([]));
    bed.ok("run job.yaml");
}

#[test]
fn no_answer_and_no_exclusion_gets_past_a_member_that_the_budget_finds_down() {
    let bed = guarded(&format!("members: [a, b, c]\n{HEALTH}"));
    bed.touch("c.dead");
    assert!(bed.json("plan job.yaml --exclude c")["blockers"].to_string().contains("budget db"));
    bed.exits(3, "run job.yaml --exclude c").says("down: c");
    bed.exits(2, "approve job");
    bed.exits(3, "permit acquire a").says("down: c");
    bed.saw("");
    bed.remove("c.dead");
    bed.ok("resume job");
    assert_eq!((bed.ledger().members("patch"), bed.ledger().peak("drain", "enable")), ("a b".into(), 1));
}

#[test]
fn a_rollout_without_a_gate_of_its_own_takes_the_member_that_the_budget_finds_down_first() {
    let bed = guarded(&format!("members: [a, b, c]\n{HEALTH}"));
    bed.write(
        "job.yaml",
        "kind: rolling-update\nmembers: [a, b, c]\neach: [{run: act patch; rm -f $MEMBER_ID.dead}]",
    );
    bed.touch("c.dead");
    bed.ok("run job.yaml");
    bed.saw("patch c, patch a, patch b");
}

#[test]
fn a_member_that_was_given_back_counts_until_it_passes_the_budgets_health() {
    let bed = guarded(&format!("members: [a, b, c]\n{}", HEALTH.replace("500ms", "5m")));
    bed.ok("permit run a -- touch a.dead");
    let next = bed.spawn("permit run b -- act play");
    next.await_words("down: a");
    bed.saw("");
    bed.remove("a.dead");
    next.exits(0);
    bed.saw("play");
}

#[test]
fn allow_is_asked_for_each_member_with_those_that_are_out_or_down() {
    let allow = r#"allow: {run: 'act "ask [$MEMBERS_OUT]"'}"#;
    let bed = guarded(&format!("members: [a, b, c, d]\nmax_unavailable: 4\n{HEALTH}\n{allow}"));
    bed.touch("d.dead");
    bed.ok("permit acquire a b");
    bed.saw("ask [d] a, ask [a d] b");
    bed.spoil("ask [a b d] c");
    bed.exits(3, "permit acquire c").says("ask [a b d] c is broken");
    let waiting = bed.spawn("permit acquire c --wait");
    waiting.await_words("refuses c");
    bed.mend("ask [a b d] c");
    waiting.exits(0);
}

#[test]
fn a_member_that_a_listing_lacks_counts_as_down_until_a_person_confirms_that_it_is_gone() {
    let bed = guarded("members: {run: cat listed}");
    bed.write("listed", "a\nb\n");
    bed.exits(3, "permit acquire a").says("no longer listed: c").says("rollbook skip db-budget --member c");
    bed.ok("skip db-budget --member c");
    bed.ok("permit acquire a");
}

#[test]
fn an_asker_that_cannot_list_or_check_is_refused_those_members_only() {
    let bed = guarded("members: {run: cat listed}");
    bed.remove("listed");
    bed.exits(3, "permit acquire a").says("could not be listed");
    bed.ok("permit acquire stranger");

    let bed = Bed::with(&format!("kind: budget\nname: db\nsecrets: [TOKEN]\nmembers: [a, b]\n{HEALTH}"));
    bed.set_env("TOKEN", "hunter2-hunter2");
    bed.ok("submit job.yaml");
    bed.unset_env("TOKEN");
    bed.exits(3, "permit acquire a").says("TOKEN");
    bed.ok("permit acquire stranger");
}

#[test]
fn a_member_in_two_budgets_obeys_both_and_max_per_counts_by_field() {
    let bed = guarded("members: [a, b]");
    bed.write("racks.csv", "id,rack\nb,one\nc,one\nd,two\n");
    bed.write("racks.yaml", "kind: budget\nname: racks\nmembers: {file: racks.csv}\nmax_per: {rack: 1}");
    bed.ok("submit racks.yaml");
    bed.ok("permit acquire b");
    bed.exits(3, "permit acquire a").says("budget db");
    bed.exits(3, "permit acquire c").says("with rack one");
    bed.ok("permit acquire d");
}

#[test]
fn members_that_waited_for_approval_go_on_one_by_one_under_a_budget_that_came_later() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: [a, b]\nbudget: {max_unavailable: 2}\n\
         each: [{approve: go?}, {run: act drain, release: act enable}]",
    );
    bed.exits(3, "run job.yaml");
    bed.write("db.yaml", "kind: budget\nname: db\nmembers: [a, b]");
    bed.ok("submit db.yaml");
    bed.ok("approve job --all");
    bed.ok("resume job");
    assert_eq!((bed.ledger().len(), bed.ledger().peak("drain", "enable")), (4, 1));
}

#[test]
fn of_many_who_ask_at_once_only_as_many_get_a_permit_as_the_budget_allows() {
    let ids = ["a", "b", "c", "d", "e", "f"];
    let bed = guarded(&format!("members: {}\nmax_unavailable: 2\n{HEALTH}", json!(ids)));
    let askers = ids
        .map(|id| bed.spawn(&format!("permit run {id} -- sh -c 'act stop {id}; sleep 0.1; act start {id}'")));
    askers.into_iter().for_each(|asker| drop(asker.exits(0)));
    assert!(bed.ledger().len() == 12 && bed.ledger().peak("stop", "start") <= 2);
}

#[test]
fn a_budget_of_none_lets_nobody_go() {
    for limit in ["max_unavailable: 0", "max_unavailable: 0%", "min_available: 100%"] {
        guarded(&format!("members: [a, b, c]\n{limit}")).exits(3, "permit acquire a").says("at most 0");
    }
}

#[test]
fn a_successor_that_is_not_ready_makes_no_room() {
    let health = json!({"run": "test ! -e $MEMBER_ID.starting", "interval": "50ms"});
    let bed = Bed::grown(json!({"budget": {"max_unavailable": 3}, "health": health}));
    bed.write(
        "db.yaml",
        "kind: budget\nname: db\nmembers: {run: act list >/dev/null; ls cloud}\nmin_available: 2",
    );
    bed.ok("submit db.yaml");
    bed.touch("i04.starting");
    let engine = bed.spawn("run job.yaml --set image=v2");
    bed.await_line("create i04");
    until("the budget to list the successor", || bed.json("members").to_string().contains("i04"));
    let listings = bed.ledger().count("list");
    until("the budget to list again", || bed.ledger().count("list") > listings);
    assert_eq!(bed.ledger().members("destroy"), "i01");
    bed.remove("i04.starting");
    engine.exits(0);
    assert_eq!(bed.images(), "v2 v2 v2");
}

#[test]
fn a_field_that_differs_in_every_listing_holds_nobody_up() {
    let bed =
        guarded(r#"members: {run: 'printf "[{\"id\": \"a\", \"seen\": \"%s\"}, {\"id\": \"b\"}]" $$'}"#);
    bed.ok("run job.yaml");
}

#[test]
fn the_polls_come_after_a_returning_members_gate() {
    let poll = "act poll; test ! -e $MEMBER_ID.dead";
    let bed = guarded(&format!("members: [a, b, c]\nhealth: {{run: '{poll}', count: 2, interval: 10ms}}"));
    bed.ok("permit run a -- true");
    bed.clear_ledger();
    let asker = bed.spawn_until("permit acquire b", "poll a");
    bed.touch("c.dead");
    bed.unstall("poll a");
    asker.exits(3).says("down: c");
}

#[test]
fn a_tolerated_failure_that_fills_the_budget_waits_for_a_person() {
    let bed = guarded("members: [a, b, c]");
    bed.write_roll(
        "job.yaml",
        "members: [a, b]\non_failure: rollback\nbudget: {max_unavailable: 2, max_failures: 1}",
    );
    bed.spoil("patch a");
    bed.exits(3, "run job.yaml --id roll").says("rollbook retry roll --member a");
    bed.mend("patch a");
    bed.ok("retry roll --member a");
    bed.ok("resume roll");
    bed.saw("drain a, patch a, patch a, enable a, drain b, patch b, enable b");
}

#[test]
fn askers_for_whom_there_is_room_all_get_their_permits_without_wait() {
    let bed = guarded(&format!("members: [a, b, c, d]\nmax_unavailable: 4\n{HEALTH}"));
    let askers = ["a", "b", "c", "d"].map(|id| bed.spawn(&format!("permit acquire {id}")));
    askers.into_iter().for_each(|asker| drop(asker.exits(0)));
}

#[test]
fn only_members_that_are_missing_can_be_confirmed_gone() {
    let bed = guarded("members: {run: cat listed}");
    bed.write("listed", "a\n");
    bed.exits(2, "skip db-budget --member a").says("a is not missing from budget");
    bed.ok("skip db-budget --member b");
    bed.ok("skip db-budget --member c");
    bed.ok("permit acquire a");
}

#[test]
fn a_loop_of_permits_polls_a_large_fleet_whole_only_once() {
    let web = Web::start(|_, _| Some((200, "")));
    let bed = guarded(&format!("members: {{run: seq 300}}\nhealth: {{http: 'http://{}/'}}", web.address));
    (1..=4).for_each(|id| drop(bed.ok(&format!("permit run {id} -- true"))));
    assert!((300..400).contains(&web.requests().len()), "{}", web.requests().len());
}

#[test]
fn an_allow_over_http_gets_the_members_that_are_out_in_a_header() {
    let web = Web::start(|_, _| Some((200, "")));
    let bed = guarded(&format!(
        "members: [a, b, c]\nmax_unavailable: 2\nallow: {{http: 'http://{}/'}}",
        web.address
    ));
    bed.ok("permit acquire a b");
    assert_eq!(web.requests()[1].headers["rollbook-members-out"], "a");
}

#[test]
fn a_rehearsal_says_that_it_must_wait_for_a_member_that_is_out() {
    let bed = guarded("members: [a, b, c]");
    bed.ok("permit acquire a");
    bed.ok("rehearse job.yaml").says("cannot finish until members that are out of service have come back: a");
}

#[test]
fn a_forgotten_scope_and_a_mistyped_id_get_a_warning() {
    let bed = guarded("members: [a, b, c]\nscope: pg");
    bed.ok("plan job.yaml").says("add `scope: pg`");
    bed.ok("run job.yaml").says("budget db does not apply to this run");
    bed.ok("permit acquire a --scope gp").says("no standing budget has `a`");
    bed.ok("permit acquire a --scope pg").omits("warning");
}

#[test]
fn one_lost_poll_does_not_let_a_member_that_has_recovered_go_on() {
    let poll = r#"test ! -e "$MEMBER_ID.dead" && ! rm "$MEMBER_ID.blip""#;
    let bed =
        guarded(&format!("members: [a, b, c]\nhealth: {{run: '{poll}', interval: 50ms, timeout: 500ms}}"));
    bed.write(
        "job.yaml",
        "kind: rolling-update\nmembers: [a]\neach: [{run: 'true'}, {approve: go?}, {run: act reboot}]",
    );
    bed.touch("a.dead");
    bed.exits(3, "run job.yaml");
    bed.remove("a.dead");
    ["a.blip", "b.dead"].iter().for_each(|file| bed.touch(file));
    bed.ok("approve job");
    bed.exits(3, "resume job").says("budget db has no room");
    bed.saw("");
}

#[test]
fn a_check_that_finds_everybody_down_lets_no_member_go_on() {
    let bed = guarded(&format!("members: [a, b, c]\n{HEALTH}"));
    for (id, first) in [("untouched", "{approve: go?}"), ("touched", "{run: 'true'}, {approve: go?}")] {
        bed.write(
            "job.yaml",
            &format!("kind: rolling-update\nmembers: [a]\neach: [{first}, {{run: act reboot}}]"),
        );
        bed.exits(3, &format!("run job.yaml --id {id}"));
        ["a.dead", "b.dead", "c.dead"].iter().for_each(|file| bed.touch(file));
        bed.ok(&format!("approve {id}"));
        bed.exits(3, &format!("resume {id}")).says("budget db has no room");
        bed.ok(&format!("cancel {id}"));
        ["a.dead", "b.dead", "c.dead"].iter().for_each(|file| bed.remove(file));
    }
    bed.saw("");
}

#[test]
fn a_newcomer_widens_no_share_while_a_member_is_out() {
    let bed = Bed::with("kind: budget\nname: db\nmembers: {run: cat listed.json}\nmax_per: {zone: 50%}");
    let list = |ids: &str| {
        let members = Vec::from_iter(ids.split(' ').map(|id| json!({"id": id, "zone": "one"})));
        bed.write("listed.json", &json!(members).to_string());
    };
    list("a b c");
    bed.ok("submit job.yaml");
    bed.ok("permit acquire a");
    list("a b c d");
    bed.exits(3, "permit acquire b").says("at most 1 with zone one");
    bed.ok("permit release a");
    bed.ok("permit acquire a b");
}

#[test]
fn a_refusal_by_allow_in_a_large_fleet_keeps_polling_the_member_that_is_down() {
    let allow = r#"allow: {run: 'act "ask [$MEMBERS_OUT]"; test -z "$MEMBERS_OUT"'}"#;
    let bed = guarded(&format!("members: {{run: seq 10 49}}\nmax_unavailable: 5\n{HEALTH}\n{allow}"));
    bed.touch("45.dead");
    let waiting = bed.spawn("permit acquire 10 --wait");
    until("three refusals", || bed.ledger().len() >= 3);
    assert_eq!(bed.ledger().count("ask [] 10"), 0);
    bed.remove("45.dead");
    waiting.exits(0);
}
