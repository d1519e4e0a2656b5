//! `rehearse` says what a run would do and leave behind, and touches nothing.

use serde_json::{Value, json};

use crate::harness::{Bed, CHECKOUT};

fn about<'a>(list: &'a Value, step: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["step"] == step);
    found.unwrap_or_else(|| panic!("no {step} in {list:#}"))
}

fn assumes(found: &Value, words: &str) -> bool {
    found["assumptions"].to_string().contains(words)
}

#[test]
fn it_gives_the_order_the_most_down_and_the_time_without_a_command_or_a_store() {
    let bed = Bed::roll(
        "
        members: [{id: a, role: db}, {id: b, role: web}, {id: c, role: web}, {id: d, role: web}]
        last: member.role == 'db'
        budget: {max_unavailable: 2, canary: 1, approve_after_canary: true}
        ",
    );
    let found = bed.json("rehearse job.yaml");
    assert_eq!((&found["order"], &found["most_down"]), (&json!(["b", "c", "d", "a"]), &json!(2)));
    // Three waves, each of three commands at the assumed ten seconds.
    assert!((90..95).contains(&found["duration_seconds"].as_u64().unwrap()), "{found:#}");
    assert!(assumes(&found, "a command takes 10s") && found["approvals"][0].to_string().contains("canary"));
    assert_eq!((&found["problems"], &found["storms"]["violations"]), (&json!([]), &json!([])));
    assert!(found["storms"]["crashes"].as_u64().unwrap() > 0);

    let text = bed.ok("rehearse job.yaml").stdout;
    assert!(
        text.contains("b → c → d → a") && text.contains("2 at once") && text.lines().count() < 30,
        "{text}"
    );
    assert!(bed.ledger().is_empty() && !bed.path("store").exists());
}

#[test]
fn what_a_failure_leaves_follows_on_failure() {
    let bed = Bed::roll("members: [a, b]");
    let failures = &bed.json("rehearse job.yaml")["failures"];
    let left = json!({
        "step": "health", "member": "a", "state": "waiting", "down": ["a"], "holds": [{"step": "drain", "member": "a"}],
        "done": [{"step": "patch", "member": "a"}], "others_changed": 0, "extra_instances": 0,
    });
    assert_eq!(about(failures, "health"), &left);

    bed.write_roll("job.yaml", "members: [a, b]\non_failure: rollback");
    let found = bed.json("rehearse job.yaml");
    let health = about(&found["failures"], "health");
    assert_eq!(
        json!([health["state"], health["down"], health["holds"], health["done"]]),
        json!(["rolled-back", [], [], []])
    );
}

#[test]
fn only_a_change_with_no_way_to_tell_needs_a_person_after_a_power_cut() {
    let bed = Bed::workflow(
        "
        steps:
          - {name: blind, run: act blind}
          - {name: safe, run: act safe, on_unknown: repeat}
          - {name: probed, run: act probed, on_unknown: {probe: act probe}}
          - {name: read, http: 'http://127.0.0.1:1/'}
        ",
    );
    let found = bed.json("rehearse job.yaml");
    let cuts =
        found["power_cuts"].as_array().unwrap().iter().map(|cut| json!([cut["step"], cut["needs_person"]]));
    assert_eq!(cuts.collect::<Value>(), json!([["blind", true], ["safe", false], ["probed", false]]));
}

#[test]
fn times_come_from_earlier_runs_of_the_name() {
    let bed = Bed::workflow("steps: [{name: nap, run: sleep 1}]");
    assert_eq!(bed.json("rehearse job.yaml")["duration_seconds"], 10);
    bed.ok("run job.yaml");
    let history = bed.ok("history job --json").stdout;
    let time = |kind: &str| -> chrono::DateTime<chrono::Utc> {
        let mut lines = history.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.find(|line| line["type"] == kind).unwrap()["time"].as_str().unwrap().parse().unwrap()
    };
    let took = rollbook_engine::Period::between(time("step_started"), time("step_succeeded"))
        .as_millis()
        .div_ceil(1000);
    let found = bed.json("rehearse job.yaml");
    assert_eq!((&found["earlier_runs"], &found["duration_seconds"]), (&json!(1), &json!(took)));
    let server = bed.serve("");
    assert_eq!(bed.json(&server.remote("rehearse job.yaml"))["duration_seconds"], json!(took));
    assert_eq!(bed.json("list").as_array().unwrap().len(), 1);
}

#[test]
fn members_outputs_secrets_and_a_sync_are_made_up_and_windows_are_waited_for() {
    let bed = Bed::with(
        "
        kind: rolling-update
        secrets: [UNSET]
        members: {run: act list}
        budget: {max_unavailable: 50%, one_at_a_time: zone}
        windows: [{days: [Mon], from: '03:00', to: '03:01'}]
        each:
          - withdraw: dns
          - {name: find, run: act find}
          - name: call
            if: steps.find.json.count > 0
            http: {method: POST, url: 'http://{{ member.ip }}/{{ steps.find.json.items[0].id }}?{{ secrets.UNSET }}'}
        ",
    );
    let found = bed.json("rehearse job.yaml --members 4");
    assert_eq!((found["order"].as_array().unwrap().len(), &found["problems"]), (4, &json!([])), "{found:#}");
    assert_eq!(about(&found["power_cuts"], "call")["needs_person"], true);
    for words in ["The 4 members are made up", "find", "Secrets", "Sync dns"] {
        assert!(assumes(&found, words), "{words}: {found:#}");
    }
    assert_ne!(found["window_wait_seconds"].as_u64().unwrap(), 0);
    assert!(bed.ledger().is_empty());
    assert!(bed.exits(2, "rehearse job.yaml --members 0").stderr.contains("--members"));
}

#[test]
fn a_step_that_cannot_work_is_named_and_the_rest_is_rehearsed() {
    let bed = Bed::workflow(
        "
        on_failure: fail
        steps:
          - {name: count, run: act count}
          - {name: odd, http: 'http://h/{{ steps.count.json.items | first }}'}
          - {name: after, run: act after}
        ",
    );
    let found = bed.json("rehearse job.yaml");
    assert!(found["problems"][0].as_str().unwrap().starts_with("step odd failed"), "{found:#}");
    assert_eq!(found["steps"][2]["name"], "after");
}

#[test]
fn a_large_fleet_is_played_to_its_last_member() {
    let bed = Bed::roll("members: {run: act list}\nbudget: {max_unavailable: 5%}");
    let found = bed.json("rehearse job.yaml --members 300");
    assert_eq!(
        json!([found["complete"], found["order"][299], found["most_down"]]),
        json!([true, "member-300", 15])
    );
}

#[test]
fn a_seed_gives_the_same_random_order_again() {
    let bed = Bed::with("{kind: node-replacement, nodes: {order: random}, terminate: {run: act end}}");
    let order = |seed: u8| bed.json(&format!("rehearse job.yaml --members 4 --seed {seed}"))["order"].clone();
    let first = order(1);
    assert_eq!(order(1), first);
    assert!((2..6).any(|seed| order(seed) != first));
}

#[test]
fn a_group_shows_its_surge_and_the_instance_that_a_failed_gate_leaves() {
    let bed = Bed::with(
        "
        kind: rolling-update
        group: {size: 2, provider: {commands: {list: act list, create: act create, destroy: act destroy}}}
        budget: {max_surge: 1, max_unavailable: 0}
        health: {run: act health}
        ",
    );
    let found = bed.json("rehearse job.yaml");
    let fleet = json!({"name": "job", "order": ["job-1", "job-2"], "most_down": 0, "most_extra": 1});
    assert_eq!(found["fleets"], json!([fleet]));
    assert_eq!(about(&found["failures"], "health")["extra_instances"], 1);
    assert_eq!(about(&found["power_cuts"], "create")["needs_person"], true);
    assert_eq!(about(&found["power_cuts"], "destroy")["needs_person"], false);
}

#[test]
fn examples_of_the_other_kinds_come_to_their_end() {
    let bed = Bed::new();
    for example in ["release", "web/sync", "kubernetes/workers", "aws/instance-group"] {
        let found = bed.json(&format!("rehearse {CHECKOUT}/examples/{example}.yaml"));
        let verdict = json!([found["complete"], found["problems"], found["storms"]["violations"]]);
        assert_eq!(verdict, json!([true, [], []]), "{example}: {found:#}");
        assert_ne!(found["failures"], json!([]), "{example}");
    }
}

#[test]
fn ec2_members_are_made_up_like_those_of_a_command() {
    let rehearse = |bed: Bed| bed.json("rehearse job.yaml --members 3");
    let ec2 = "members: {ec2: {tags: {role: web}}}";
    let update = rehearse(Bed::roll(ec2));
    assert_eq!(update["order"], json!(["member-1", "member-2", "member-3"]), "{update:#}");

    let target = "target: {commands: {list: act list, create: act create, destroy: act destroy}}";
    let sync_of = |members: &str| rehearse(Bed::with(&format!("kind: enrollment-sync\n{members}\n{target}")));
    let (sync, listed) = (sync_of(ec2), sync_of("members: {run: act members}"));
    // The target starts empty, so the sync adds entries only if its source lists members.
    assert_eq!(sync["steps"][0]["name"], "add", "{sync:#}");
    for field in ["order", "steps", "failures", "assumptions"] {
        assert_eq!(sync[field], listed[field], "{field}");
    }

    for found in [update, sync] {
        assert_eq!(json!([found["complete"], found["problems"]]), json!([true, []]), "{found:#}");
        assert!(assumes(&found, "The 3 members are made up"), "{found:#}");
    }
}
