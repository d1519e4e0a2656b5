//! Params with `choices` and `pattern`.

use crate::harness::*;

#[test]
fn a_value_must_be_a_choice_or_match_the_whole_pattern() {
    let bed = Bed::workflow(
        r#"
        params:
          env: {choices: [staging, 1.20], default: staging, description: Where to}
          version: {pattern: '[0-9]+|latest'}
        steps: [{run: act $PARAM_ENV $PARAM_VERSION}]
        "#,
    );
    bed.exits(2, "run job.yaml").says("`version` is required");
    for version in ["1x", "xlatest", "'1\n'", "''"] {
        bed.exits(2, &format!("run job.yaml --set version={version}")).says("must match the pattern");
    }
    bed.exits(2, "run job.yaml --set version=1 --set env=1.2").says("must be one of: staging, 1.20");
    bed.ok("run job.yaml --set version=latest");
    bed.ok("run job.yaml --set version=7 --set env=1.20");
    bed.saw("staging latest, 1.20 7");
}

#[test]
fn a_faulty_declaration_is_an_error() {
    for (param, words) in [
        ("{choices: []}", "lists no values"),
        ("{choices: [a], default: b}", "must be one of: a"),
        ("{choices: [a], pattern: a}", "`choices` lists the values already"),
        ("{pattern: 'a)|(b'}", "not a regular expression"),
        ("{choice: [a]}", "choices"),
    ] {
        let bed = Bed::workflow(&format!("params: {{p: {param}}}\nsteps: [{{run: act}}]"));
        bed.exits(2, "validate job.yaml --set p=a").says(words).says("job.yaml:2");
    }
}

#[test]
fn a_childs_param_is_checked_when_its_step_starts_if_not_before() {
    let bed = Bed::workflow(
        r#"
        steps:
          - {name: find, run: echo prod}
          - use: {kind: workflow, params: {env: {choices: [staging]}}, steps: [{run: act deploy}]}
            params: {env: "{{ steps.find.stdout }}"}
        "#,
    );
    bed.exits(3, "run job.yaml").says("must be one of: staging");
    bed.saw("");
}
