//! Mistakes in a definition, and text that YAML is known to mangle.

use serde_json::json;

use crate::harness::*;

/// Every command that reads the file refuses it with these words, and nothing runs or is stored.
#[track_caller]
fn assert_refused(bed: &Bed, options: &str, words: &[&str]) {
    for command in ["validate", "plan", "run", "submit"] {
        let said = bed.exits(2, &format!("{command} job.yaml {options}"));
        assert_eq!(said.stdout, "");
        words.iter().for_each(|words| _ = said.says(words));
    }
    assert!(!bed.path("store").exists());
    bed.saw("");
}

#[test]
fn a_misspelt_field_is_refused_with_its_place_and_the_right_one() {
    let bed = Bed::workflow("steps:\n  - run: act one\n    timout: 5m");
    assert_refused(&bed, "", &["job.yaml:4:5", "`timout`", "`timeout`"]);
}

#[test]
fn a_misspelt_dependency_is_refused_with_its_place_and_the_right_one() {
    let bed = Bed::workflow("steps:\n  build: {run: act one}\n  ship: {needs: [biuld], run: act two}");
    assert_refused(&bed, "", &["job.yaml:4:18", "`biuld`", "`build`"]);
}

#[test]
fn a_cycle_is_refused_with_its_place_and_its_steps() {
    let bed = Bed::workflow("steps:\n  egg: {needs: hen, run: act one}\n  hen: {needs: egg, run: act two}");
    assert_refused(&bed, "", &["job.yaml:3:16", "cycle", "help:"]);
}

#[test]
fn a_duplicate_key_is_refused() {
    let bed = Bed::workflow("steps:\n  one: {run: act one}\n  one: {run: act two}");
    assert_refused(&bed, "", &["job.yaml:4:3", "`one`"]);
}

#[test]
fn a_mistake_in_a_child_is_refused_before_the_parent_starts() {
    let bed = Bed::workflow("steps: [{run: act one}, {use: child.yaml}]");
    bed.write("child.yaml", "kind: workflow\nsteps:\n  - rnu: act two");
    assert_refused(&bed, "", &["child.yaml:3:5", "`run`"]);
}

#[test]
fn a_bad_duration_is_refused_in_the_file_and_as_a_parameter() {
    for bad in ["30", "-5m", "1M"] {
        let bed = Bed::workflow(&format!("steps:\n  - run: act one\n  - sleep: {bad}"));
        assert_refused(&bed, "", &["job.yaml:4:12", &format!("`{bad}`"), "help:"]);
        let bed =
            Bed::workflow("params: {rest: 1s}\nsteps:\n  - run: act one\n  - sleep: '{{ params.rest }}'");
        assert_refused(&bed, &format!("--set rest={bad}"), &["job.yaml:5:12", &format!("`{bad}`"), "help:"]);
    }
}

#[test]
fn days_and_compound_durations_work_when_their_step_is_reached() {
    let bed =
        Bed::workflow("steps: [{run: act one, timeout: 1d}, {run: act two, timeout: 1h30m}, {sleep: 1d}]");
    let _engine = bed.spawn("run job.yaml");
    let status = bed.await_status("job", "the sleep", |status| status["activity"][0]["until"].is_string());
    assert_eq!((time(&status["activity"][0]["until"]) - time(&status["created"])).num_hours(), 24);
    bed.saw("one, two");
}

#[test]
fn scalars_reach_a_step_exactly_as_typed() {
    for typed in ["NO", "yes", "on", "off", "22:00", "1.20", "010", "1e3", "true"] {
        let bed = Bed::with(&format!(
            r#"
            kind: rolling-update
            params:
              value: {typed}
            members:
              - id: {typed}
                field: {typed}
            each:
              - run: act "$VALUE" "$PARAM_VALUE" "$MEMBER_FIELD"
                env:
                  VALUE: {typed}
              - run:
                  - act
                  - {typed}
            "#
        ));
        bed.ok("run job.yaml");
        bed.saw(&format!("{typed} {typed} {typed} {typed}, {typed} {typed}"));
    }
}

#[test]
fn plan_resolves_percentages_for_small_fleets() {
    let bed = Bed::roll(
        "members: {run: seq $SIZE}\nbudget: {max_unavailable: 25%, canary: 10%, max_failures: 10%}",
    );
    for (size, counts) in [("1", [1, 1, 0]), ("3", [1, 1, 0]), ("19", [4, 2, 1])] {
        bed.set_env("SIZE", size);
        let rollout = &bed.json("plan job.yaml")["rollouts"][0];
        assert_eq!(
            json!([rollout["max_unavailable"], rollout["canary"], rollout["max_failures"]]),
            json!(counts)
        );
    }
    bed.set_env("SIZE", "0");
    assert!(bed.json("plan job.yaml")["blockers"][0].is_string());
}

#[test]
fn a_budget_that_is_zero_a_fraction_or_over_all_is_refused() {
    for bad in ["0", "0%", "0.25", "150%"] {
        let bed = Bed::with(&format!(
            "kind: rolling-update\nmembers: [a]\nbudget: {{max_unavailable: {bad}}}\neach: [{{run: act patch}}]"
        ));
        assert_refused(&bed, "", &["job.yaml:3:27", "help:"]);
    }
}

#[test]
fn a_template_in_a_command_is_refused_but_other_braces_are_left_alone() {
    let bed = Bed::workflow("params: {version: 1}\nsteps:\n  - run: act {{ params.version }}");
    assert_refused(&bed, "", &["job.yaml:4:", "PARAM_VERSION"]);
    let bed = Bed::workflow("steps:\n  - run: act '{{.ID}}'");
    bed.ok("run job.yaml");
    bed.saw("{{.ID}}");
}

#[test]
fn a_missing_or_misspelt_parameter_is_refused() {
    let bed = Bed::workflow("params: {version: null}\nsteps: [{run: act one}]");
    assert_refused(&bed, "", &["version", "--set"]);
    assert_refused(&bed, "--set verison=2", &["verison", "`version`"]);
}

#[test]
fn a_file_that_is_missing_empty_or_no_yaml_is_refused() {
    assert_refused(&Bed::new(), "", &["job.yaml"]);
    for text in ["", "kind: workflow\nsteps: [", "\0\0", "- just\n- a list"] {
        assert_refused(&Bed::with(text), "", &["job.yaml"]);
    }
}

#[test]
fn a_file_without_an_end_is_refused() {
    Bed::new().exits(2, "validate /dev/zero").says("it is over 64 MiB");
}

#[test]
fn validate_reads_json_and_runs_nothing() {
    let bed = Bed::new();
    let definition =
        json!({"kind": "rolling-update", "members": {"run": "act list"}, "each": [{"run": "act patch"}]});
    bed.write("patch.json", &definition.to_string());
    let result = bed.json("validate patch.json");
    assert_eq!((text(&result["kind"]), text(&result["name"])), ("rolling-update", "patch"));
    assert!(result["resolved"].is_object() && !bed.path("store").exists());
    bed.saw("");
}

#[test]
fn the_schema_and_the_completions_know_the_interface() {
    let bed = Bed::new();
    let schema = bed.ok("schema");
    assert!(text(&schema.json()["$schema"]).contains("json-schema.org"));
    schema.says("max_unavailable").says("on_unknown");
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        bed.ok(&format!("completions {shell}")).says("rollback").says("supersede").omits("__keeper");
    }
}

/// The program, with 2 GB of address space.
fn capped(bed: &Bed, arguments: &str) -> Process {
    let program = bed.command("").get_program().to_str().unwrap().to_owned();
    Process::start(bed, bed.program("prlimit", &format!("--as=2000000000 '{program}' {arguments}")))
}

const NESTING: &str =
    "{% set n = namespace(v=[]) %}{% for i in range(90000) %}{% set n.v = [n.v] %}{% endfor %}{{ n.v }}";

#[test]
fn a_template_that_nests_without_end_fails_its_run_and_no_server() {
    let bed = Bed::new();
    let server = bed.serve("");
    let at_once = serde_json::json!({"kind": "workflow", "steps": [{"sleep": NESTING}]});
    server.api().post("validate", &proposal("r", &at_once.to_string())).is(422);
    let late = format!("{{% if steps.first.stdout %}}{NESTING}{{% endif %}}");
    let steps =
        serde_json::json!([{"name": "first", "run": "echo yes"}, {"run": "act", "env": {"DEEP": late}}]);
    let in_mid_run = serde_json::json!({"kind": "workflow", "on_failure": "fail", "steps": steps});
    server.api().post("runs", &proposal("r", &in_mid_run.to_string())).is(201);
    bed.exits(1, &server.remote("wait r"));
    bed.saw("");
}

#[test]
fn a_health_poll_that_is_vast_for_every_member_changes_none() {
    let members: Vec<String> = (0..3000).map(|number| format!("m{number}")).collect();
    let health = serde_json::json!({"run": format!(": {}", "x".repeat(1 << 20))});
    let roll = serde_json::json!({"kind": "rolling-update", "members": members, "each": [{"run": "act patch"}], "health": health});
    let bed = Bed::with(&roll.to_string());
    capped(&bed, "plan job.yaml --json").exits(0).says("too large to prepare for so many members");
    bed.saw("");
}
