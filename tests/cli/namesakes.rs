//! Runs that have the same name, id or definition, and must not be taken for each other.

use serde_json::{Value, json};

use crate::harness::*;

/// A group whose instances are files in the folder that `ENVIRONMENT` names.
fn group_in_environment(name: Option<&str>) -> String {
    let command =
        |verb: &str| format!("BED=$BED/$ENVIRONMENT {}/tests/cli/harness/bin/cloud {verb}", CHECKOUT);
    let commands =
        json!({"list": command("list"), "create": command("create"), "destroy": command("destroy")});
    group(json!({"name": name, "health": null, "group": {"drain": null, "provider": {"commands": commands}}}))
}

fn images(bed: &Bed, environment: &str) -> String {
    let files = std::fs::read_dir(bed.path(environment).join("cloud")).into_iter().flatten();
    let instance = |path| serde_json::from_str::<Value>(&std::fs::read_to_string(path).unwrap()).unwrap();
    files
        .map(|file| text(&instance(file.unwrap().path())["spec"]["image"]).to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Production has three instances of v1. The next instance in staging is i51.
fn two_environments(name: Option<&str>) -> Bed {
    let bed = Bed::new();
    for environment in ["prod", "staging"] {
        bed.write(&format!("{environment}/web.yaml"), &group_in_environment(name));
    }
    (101..=150).for_each(|taken| bed.touch(&format!("staging/ids/{taken}")));
    bed.set_env("ENVIRONMENT", "prod");
    bed.ok("run prod/web.yaml --id first");
    bed.set_env("ENVIRONMENT", "staging");
    bed
}

#[test]
fn a_group_that_is_only_named_after_its_file_does_not_take_the_record_of_another_folders() {
    let bed = two_environments(None);
    for command in ["run", "submit", "destroy --yes"] {
        bed.exits(2, &format!("{command} staging/web.yaml")).says("give the definition a `name:`");
    }
    assert_eq!(images(&bed, "staging"), "");
}

#[test]
fn a_rollback_never_returns_to_the_spec_of_another_environment() {
    let bed = two_environments(Some("web"));
    bed.exits(3, "run staging/web.yaml --id trial --set image=experimental --set size=1")
        .says("another environment");
    assert_eq!(images(&bed, "staging"), "");
    bed.ok("approve trial");
    bed.ok("resume trial");

    bed.set_env("ENVIRONMENT", "prod");
    bed.exits(3, "run prod/web.yaml --id second --set image=v2");
    bed.ok("approve second");
    bed.ok("resume second");
    bed.exits(2, "rollback second --yes").says("has nothing to roll back");
    assert_eq!((images(&bed, "prod"), images(&bed, "staging")), ("v2 v2 v2".into(), "experimental".into()));
}

#[test]
fn a_listing_that_succeeds_empty_neither_doubles_a_group_nor_counts_as_its_destruction() {
    let bed = Bed::grown(json!({}));
    bed.touch("cloud.stale");
    bed.ok("plan job.yaml").says("lists none of the instances");
    bed.exits(3, "destroy job.yaml --yes").says("lists none of the instances");
    bed.ok("cancel job");
    bed.exits(3, "run job.yaml --id second")
        .says("lists none of the instances that group job had (i01, i02, i03)");
    bed.remove("cloud.stale");
    bed.ok("resume second");
    bed.saw("");
}

#[test]
fn a_group_whose_instances_have_all_gone_is_filled_once_a_person_says_so() {
    let bed = Bed::grown(json!({}));
    let _supervisor = {
        bed.write("job.yaml", &group(json!({"every": "100ms"})));
        bed.spawn("run job.yaml --wait")
    };
    bed.await_looks("cloud", 4);
    std::fs::rename(bed.path("cloud"), bed.path("gone")).unwrap();
    let status = bed.await_state("job-group", "waiting");
    bed.saw("");
    bed.follow_fix(status.waits_for("If they are really gone"));
    until("three new instances", || bed.instances() == "i04 i05 i06");
}

#[test]
fn a_sync_keeps_its_folder_until_a_person_moves_it() {
    let bed = Bed::new();
    for environment in ["prod", "staging"] {
        bed.write(&format!("{environment}/lb.yaml"), &sync(json!({"name": "lb"})));
        bed.write(&format!("{environment}/source"), &format!("echo {environment}-1"));
    }
    let _prod = bed.spawn("run prod/lb.yaml");
    bed.await_records("prod-1");
    let refusal = bed.exits(2, "run staging/lb.yaml --once");
    bed.write("prod/source", "echo prod-1; echo prod-2");
    bed.await_records("prod-1 prod-2");

    bed.write("staging/source", "echo prod-1; echo prod-2; echo prod-3");
    bed.ok(refusal.stderr.trim().rsplit_once(": rollbook ").unwrap().1);
    bed.ok("run staging/lb.yaml --once");
    assert_eq!(bed.records(), "prod-1 prod-2 prod-3");
}

#[test]
fn a_source_with_nothing_in_common_with_the_last_adds_nothing_unasked() {
    let bed = Bed::enrolled("a b", json!({"brakes": {"max_removals": "100%"}}));
    bed.source("x y");
    bed.ok("plan job.yaml").says("the source lists x, y and none of the members");
    bed.exits(3, "run job.yaml --once")
        .says("the source lists x, y and none of the members that sync job had (a, b)");
    bed.saw("");
    bed.ok("approve job");
    bed.ok("resume job");
    assert_eq!(bed.records(), "x y");
}

#[test]
fn a_member_without_a_key_does_not_make_a_foreign_source_trusted() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.source("x y");
    bed.write(
        "job.yaml",
        &bed.read("job.yaml").replacen('{', r#"{"key": "{{ member.id | replace('y', '') }}", "#, 1),
    );
    bed.exits(3, "run job.yaml --once").says("none of the members that sync job had (a, b)");
    bed.saw("");
}

#[test]
fn a_target_that_lists_nothing_passes_for_no_withdrawal_and_no_destruction() {
    let bed = Bed::enrolled("a b", json!({}));
    bed.touch("dns.stale");
    bed.write("roll.yaml", "kind: rolling-update\nmembers: [a]\neach: [{withdraw: job}, {run: act patch}]");
    bed.exits(3, "run roll.yaml").says("the target has an entry for none");
    bed.exits(3, "destroy job.yaml --yes").says("the target has an entry for none");
    bed.saw("");
}

#[test]
fn a_schedule_that_is_only_named_after_its_file_does_not_replace_another_folders() {
    let bed = Bed::new();
    for team in ["db", "web"] {
        bed.write(
            &format!("{team}/nightly.yaml"),
            &format!("kind: workflow\nschedule: '0 3 * * *'\nsteps: [{{run: act {team}}}]"),
        );
    }
    bed.ok("submit db/nightly.yaml");
    bed.exits(2, "submit web/nightly.yaml").says("nightly-schedule");
    assert!(bed.events("nightly-schedule", "run_redefined").is_empty());
}

#[test]
fn an_id_that_made_a_group_does_not_report_its_destruction() {
    let bed = Bed::grown(json!({}));
    let server = bed.serve("");
    server.api().post("destroy", &proposal("first", &bed.read("job.yaml"))).is(409);
    assert_eq!(bed.instances(), "i01 i02 i03");
}

#[test]
fn a_rollout_that_is_under_way_is_not_started_again_by_any_way_in() {
    let bed = Bed::roll("members: [a, b]");
    bed.write("parent.yaml", "kind: workflow\nsteps: [{use: job.yaml}]");
    for file in ["job.yaml", "parent.yaml"] {
        bed.clear_ledger();
        let first = bed.spawn_until(&format!("run {file}"), "patch a");
        for again in ["run", "submit", "run --id other"] {
            bed.exits(2, &format!("{again} {file}")).says("would change its members twice");
        }
        if file == "job.yaml" {
            bed.serve("").api().post("runs", &proposal("other", &bed.read(file))).is(409);
        }
        bed.unstall("patch a");
        first.exits(0);
        assert_eq!(bed.ledger().members("patch"), "a b");
    }
}

#[test]
fn of_equal_rollouts_that_are_submitted_at_once_one_goes_ahead() {
    let bed = Bed::roll("members: [a]");
    let server = bed.serve("");
    bed.stall("patch a");
    let (api, definition) = (server.api(), bed.read("job.yaml"));
    let mut statuses: Vec<u16> = std::thread::scope(|scope| {
        let submit = |number| {
            let (api, body) = (&api, proposal(&format!("r{number}"), &definition));
            scope.spawn(move || api.post("runs", &body).status)
        };
        (0..6).map(submit).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    statuses.sort();
    assert_eq!(statuses, [201, 409, 409, 409, 409, 409]);
    bed.unstall("patch a");
    until("every run to end", || api.get("runs?unfinished=true").is(200)["runs"] == json!([]));
    assert_eq!(bed.ledger().members("patch"), "a");
}

#[test]
fn a_run_that_has_not_started_asks_before_it_overwrites_a_later_one() {
    for (answer, exit, version) in [("reject", 1, "3\n"), ("approve", 0, "2\n")] {
        let bed = Bed::roll("members: [a]");
        bed.ok("submit job.yaml --id older --set version=2");
        bed.ok("run job.yaml --id newer --set version=3");
        bed.exits(3, "resume --all").says("run newer was submitted later");
        bed.ok("plan job.yaml").omits("is locked");
        bed.ok(&format!("{answer} older"));
        bed.exits(exit, "resume older");
        assert_eq!(bed.read("a.version"), version);
    }
}

#[test]
fn a_later_run_that_was_rolled_back_holds_no_earlier_one_up() {
    let bed = Bed::roll("members: [a]");
    bed.ok("submit job.yaml --id older --set version=2");
    bed.ok("run job.yaml --id newer --set version=3");
    bed.ok("rollback newer --yes");
    bed.exits(1, "resume newer");
    bed.ok("resume older");
}

#[test]
fn a_rollout_that_is_only_named_after_its_file_is_not_taken_for_that_of_another_folder() {
    let bed = Bed::new();
    for environment in ["prod", "staging"] {
        bed.write_roll(&format!("{environment}/web.yaml"), "members: {run: cat hosts}");
        bed.write(&format!("{environment}/hosts"), environment);
    }
    let staging = bed.spawn_until("run staging/web.yaml --id release", "patch staging");
    bed.exits(2, "run prod/web.yaml").says("give the definition a `name:`").omits("--supersede");
    bed.unstall("patch staging");
    staging.exits(0);
    bed.exits(2, "run prod/web.yaml --id release").says("give the definition a `name:`");
    bed.ok("run prod/web.yaml");
    assert_eq!(bed.ledger().members("patch"), "staging prod");
}

#[test]
fn another_environments_params_take_over_no_looping_run() {
    let bed = Bed::with(&sync(json!({"params": {"env": "prod"}, "members": {"run": "cat $PARAM_ENV"}})));
    bed.write("prod", "prod-1");
    bed.write("staging", "staging-1");
    let _prod = bed.spawn("run job.yaml");
    bed.await_status("job", "its member", |status| status.members() == "prod-1 succeeded");
    bed.exits(2, "run job.yaml --set env=staging --once").says("keeps its present definition");
    bed.write("prod", "prod-1\nprod-2");
    bed.await_records("prod-1 prod-2");

    bed.write(
        "backup.yaml",
        "kind: workflow\nparams: {env: prod}\nschedule: '0 3 * * *'\nsteps: [{run: act $PARAM_ENV}]",
    );
    bed.ok("submit backup.yaml");
    bed.exits(2, "submit backup.yaml --set env=staging").says("rollbook cancel backup-schedule");
}

#[test]
fn a_run_under_a_fast_clock_overtakes_no_later_one() {
    let bed = Bed::roll("members: [a]");
    bed.set_clock("2100-01-01T00:00:00Z");
    bed.ok("run job.yaml");
    bed.set_clock("2030-01-01T00:00:00Z");
    bed.ok("run job.yaml --set version=3");
}
