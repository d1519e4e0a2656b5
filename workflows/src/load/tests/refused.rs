//! In these definitions `§` marks where the error must point.

use miette::Diagnostic;

use super::{MAIN, load_all, update, workflow};

pub fn assert_refused(files: &[(&str, &str)], set: &[(&str, &str)], message: &str, suggestion: &str) {
    let (file, before) = files.iter().find_map(|(name, text)| Some((name, text.split_once('§')?.0))).unwrap();
    let column = before.rsplit('\n').next().unwrap().chars().count() + 1;
    let place = format!("{file}:{}:{column}: ", before.matches('\n').count() + 1);
    let texts: Vec<String> = files.iter().map(|(_, text)| text.replace('§', "")).collect();
    let unmarked: Vec<(&str, &str)> =
        files.iter().zip(&texts).map(|((name, _), text)| (*name, &**text)).collect();
    let error = load_all(&unmarked, set).expect_err(before);
    let told = format!("{error}; {:?}\n{files:?}", error.suggestion());
    assert!(error.to_string().starts_with(&place) && error.message().contains(message), "{place}{told}");
    assert!(error.suggestion().is_some_and(|text| text.contains(suggestion)), "{told}");
    assert!(error.source_code().is_some() && error.labels().is_some() && error.help().is_some());
}

#[test]
fn a_faulty_document() {
    for (text, message, suggestion) in [
        ("§# nothing", "empty", "kind: workflow"),
        ("§steps: []", "`kind` is missing", "kind: workflow"),
        ("kind: §rolling_update", "unknown kind", "`rolling-update`"),
        ("§kind: workflow", "`steps` is missing", "add"),
        ("kind: workflow\n§step: []", "unknown field `step`", "`steps`"),
        ("kind: workflow\non_failure: §roll-back", "unknown value", "`rollback`"),
        ("kind: workflow\nname: §a/b\nsteps: []", "holds a `/`", "letters"),
        ("kind: workflow\nmax_parallel: §0\nsteps: []", "number", "1 or more"),
        ("kind: workflow\nmax_parallel: §2\nsteps: [{run: x}]", "a list runs in order", "as a map"),
        ("kind: workflow\nparams: {§a: }\nsteps: []", "required", "--set a="),
        ("kind: workflow\nparams: {a-b: 1, §A_B: 2}\nsteps: []", "PARAM_A_B", "rename"),
        (
            "kind: workflow\nparams: {a: 1, b: §'{{ params.a }}'}\nsteps: []",
            "never a template",
            "where they are used",
        ),
        ("kind: workflow\nsecrets: [§a-b]\nsteps: []", "environment variable", "letters"),
        ("kind: workflow\nssh: §{user: a}\nsteps: [{run: x}]", "no step or gate", "remove"),
        ("kind: workflow\nssh: {host: h, port: §70000}\nsteps: [{ssh: x}]", "number", "65535"),
        ("kind: rolling-update\nmembers: §hosts.csv\neach: []", "expected a list", "{file: hosts.csv}"),
        ("kind: rolling-update\nmembers: §[]\neach: []", "no members", "at least one"),
        ("kind: rolling-update\nmembers: [a, §a]\neach: []", "duplicate id", "once"),
        ("kind: rolling-update\nmembers: {file: §gone}\neach: []", "cannot read ops/gone", "relative"),
        ("kind: rolling-update\nmembers: {file: a, run: §b}\neach: []", "both `file` and `run`", "keep one"),
    ] {
        assert_refused(&[(MAIN, text)], &[], message, suggestion);
    }
}

#[test]
fn a_faulty_step() {
    for (steps, message, suggestion) in [
        ("§[]", "no steps", "run"),
        ("[§./deploy]", "expected a step", "- run:"),
        ("[§{timeout: 1s}]", "no action", "run, ssh, script"),
        ("[{sleep: 1s, run: §x}]", "both `sleep` and `run`", "two steps"),
        ("[{run: x, §tiemout: 1s}]", "unknown field", "`timeout`"),
        ("[{run: x, §depends_on: a}]", "unknown field", "`needs`"),
        ("[{run: x, §if: }]", "has no value", "remove"),
        ("[{run: §{a: b}}]", "expected text or a list", "quotes"),
        ("[{run: §''}]", "empty", "`true`"),
        ("[{run: x, needs: §a}]", "runs in order", "map"),
        ("[{run: x}, {name: §step-1, run: x}]", "two steps are named", "rename"),
        ("{build: {run: x}, b: {needs: [§biuld], run: x}}", "no such step", "`build`"),
        (
            "{a: {needs: [§c], run: x}, b: {needs: a, run: x}, c: {needs: b, run: x}}",
            "a -> c -> b -> a",
            "needs",
        ),
        ("{a: {needs: §a, run: x}}", "a -> a", "needs"),
        ("[{sleep: §30}]", "needs a unit", "`30s`"),
        ("[{sleep: §'{{ params.wait }}'}]", "`30` is not a duration", "`30s`"),
        ("[{run: x, timeout: §-5m}]", "negative", "`5m`"),
        ("[{run: x, timeout: §0s}]", "zero", "longer"),
        ("[{run: x, retry: §0}]", "number", "1 or more"),
        ("[{run: x, on_unknown: §repaet}]", "unknown value", "`repeat`"),
        ("[{sleep: 1s, timeout: §1s}]", "`timeout` means nothing", "remove"),
        ("[{approve: x, retry: §2}]", "`retry` means nothing", "remove"),
        ("[{http: 'http://x', on_unknown: §ask}]", "GET", "remove"),
        ("[{run: x, host: §h}]", "`host` means nothing", "remove"),
        ("[{sleep: 1s, env: §{A: b}}]", "no command", "remove"),
        ("[{run: x, params: §{a: b}}]", "goes with `use`", "remove"),
        ("[{run: x, release: {run: y, after_failure: §true}}]", "goes with `undo`", "remove"),
        ("[{run: x, undo: §'http://x'}]", "this is a URL", "{http:"),
        ("[{ssh: §x}]", "needs a host", "`host:`"),
        ("[{reboot: §false, host: h}]", "`true` or a command", "`if`"),
        ("[{http: §'x/{{ params.version }}'}]", "not an HTTP URL", "http://"),
        ("[{http: {url: 'http://x', body: §b}}]", "GET has no body", "POST"),
        ("[{http: {url: 'http://x', method: §PSOT}}]", "unknown method", "`POST`"),
        ("[{check: {tcp: §db}}]", "host and a port", ":5432"),
        ("[{check: {run: x, count: 2, duration: §1s}}]", "never both", "keep one"),
        ("[{check: {run: x, duration: §10m}}]", "can never pass", "timeout"),
    ] {
        assert_refused(&[(MAIN, &workflow(steps))], &[], message, suggestion);
    }
}

#[test]
fn a_faulty_template() {
    for (steps, message, suggestion) in [
        ("[{run: §'x {{ params.version }}'}]", "never a template", "\"$PARAM_VERSION\""),
        ("[{run: [x, §'{{member.id}}']}]", "never a template", "\"$MEMBER_ID\" in shell text"),
        ("[{run: x, undo: §'{{ 1 ~ secrets.TOKEN }}'}]", "never a template", "\"$TOKEN\""),
        ("[{run: §'{{ steps.a.stdout }}'}]", "never a template", "env:"),
        ("[{approve: §'{{ params.version'}]", "does not parse", "raw"),
        ("[{approve: §'{{ params.verison }}'}]", "unknown param", "`version`"),
        ("[{approve: §'{{ version }}'}]", "unknown variable", "`params.version`"),
        ("[{approve: §'{{ member.id }}'}]", "no `member`", "rolling update"),
        ("[{approve: §'{{ secrets.TOKEN }}'}]", "stored", "`env`"),
        ("[{run: x, if: §secrets.TOKEN == 'a'}]", "stored", "`env`"),
        ("[{ssh: x, host: §'{{ secrets.TOKEN }}'}]", "processes", "`env`"),
        ("[{run: x, env: {A: §'{{ secrets.TOKN }}'}}]", "not declared", "`TOKEN`"),
        ("[{run: x, if: §'{{ params.version }}'}]", "does not parse", "without braces"),
        ("[{run: x, if: §params.wait > 5}]", "text, not a number", "| int"),
        ("[{run: x}, {sleep: §'{{ steps.step-1.stdout }}'}]", "when the definition is read", "params"),
        ("{abc: {run: x}, b: {needs: abc, approve: §'{{ steps.abd.stdout }}'}}", "no step `abd`", "`abc`"),
        ("{a: {run: x}, b: {needs: a, approve: §'{{ steps.a.output }}'}}", "not the output", "stdout"),
        ("{a: {sleep: 1s}, b: {needs: a, approve: §'{{ steps.a.stdout }}'}}", "no output", "`run`"),
        ("{a: {run: x}, b: {approve: §'{{ steps.a.stdout }}'}}", "does not run after", "`needs`"),
        ("{a: {run: x, env: {A: §'{{ steps.a.stdout }}'}}}", "does not run after", "its own output"),
    ] {
        assert_refused(&[(MAIN, &workflow(steps))], &[], message, suggestion);
    }
}

#[test]
fn a_faulty_rolling_update() {
    for (rest, message, suggestion) in [
        ("budget: {max_unavailable: §0.25}", "fraction", "`25%`"),
        ("budget: {max_unavailable: §150%}", "whole fleet", "100%"),
        ("budget: {max_unavailable: §0}", "no member could", "`1`"),
        ("budget: {max_failures: §-1}", "not a count", "25%"),
        ("budget: {approve_after_canary: §true}", "no canary", "canary: 1"),
        ("budget: {one_at_a_time: §zoen}", "no member has", "`zone`"),
        ("last: §member.role == 'db'", "`b` has no field `role`", "default"),
        ("last: §member.Zone == 'x'", "no member has", "`zone`"),
        ("last: §steps.a.stdout", "no `steps`", "param"),
        ("windows: §[]", "no windows", "remove"),
        ("windows: [{days: [§Tues], from: 1:00, to: 2:00}]", "unknown day", "`Tuesday`"),
        ("windows: [{from: §10pm, to: 2:00}]", "time of day", "22:00"),
        (
            "windows: [{from: 1:00, to: 2:00, time_zone: §Europe/Olso}]",
            "unknown time zone",
            "did you mean `Europe/Oslo`",
        ),
        (
            "windows: [{from: 1:00, to: 2:00, time_zone: §new york}]",
            "unknown time zone",
            "`America/New_York`",
        ),
        ("each: {§health: {run: x}}", "reserved", "another"),
        ("around: [{ssh: §x}]", "needs a host", "`host:`"),
        ("around: [{approve: §'{{ member.id }}'}]", "no `member`", "`each`"),
        ("health: §{count: 2}", "no poll", "http, tcp, run, ssh"),
    ] {
        assert_refused(&[(MAIN, &update(rest))], &[], message, suggestion);
    }
}

#[test]
fn a_fault_between_files_is_shown_in_the_file_that_has_it() {
    const CHILD: &str = "{kind: workflow, params: {wait: }, steps: [{sleep: '{{ params.wait }}'}]}";
    let marked = CHILD.replace("'{{", "§'{{");
    for (steps, other, message, suggestion) in [
        ("[{use: §c.yaml}]", ("ops/c.yaml", CHILD), "`wait` is required", "params: {wait:"),
        ("[{use: c.yaml, params: {§wiat: 1s}}]", ("ops/c.yaml", CHILD), "no param `wiat`", "`wait`"),
        ("[{use: c.yaml, params: {wait: §'{{ secrets.TOKEN }}'}}]", ("ops/c.yaml", CHILD), "stored", "env"),
        ("[{use: c.yaml, params: {wait: 1M}}]", ("ops/c.yaml", &marked), "months", "`1m`"),
        (
            "[{run: x}, {use: c.yaml, params: {wait: '{{ steps.step-1.stdout }}'}}]",
            ("ops/c.yaml", &marked),
            "before `params.wait` is known",
            "fixed",
        ),
        (
            "[{use: c.yaml}]",
            ("ops/c.yaml", "{kind: workflow, steps: [{use: §../ops/main.yaml}]}"),
            "main -> c -> main",
            "own",
        ),
        ("[{run: x}]", ("with/c.yaml", "§{kind: workflow, steps: []}"), "nothing uses", "use: c"),
        ("[{use: §chlid}]", ("with/child.yaml", CHILD), "cannot read", "`child`"),
        ("[{run: x}]\n---\n§kind: workflow", ("", ""), "needs a `name`", "use: NAME"),
        (
            "[{use: {kind: rolling-update, members: {file: h.csv}, each: []}}]",
            ("ops/h.csv", "id,zone\na,1\n§b\n"),
            "cells",
            "quotes",
        ),
    ] {
        assert_refused(&[(MAIN, &workflow(steps)), other], &[], message, suggestion);
    }
}

#[test]
fn use_nested_too_deep() {
    let link = |n| {
        format!(
            "{{kind: workflow, name: d{n}, steps: [{{use: {}d{}}}]}}\n---\n",
            if n == 8 { "§" } else { "" },
            n + 1
        )
    };
    assert_refused(&[(MAIN, &(0..10).map(link).collect::<String>())], &[], "nested over 8", "nearer");
}

#[test]
fn an_unknown_name_in_set() {
    let text = workflow("[{run: x}]").replace("params: ", "params: §");
    assert_refused(&[(MAIN, &text)], &[("verison", "2")], "`--set verison`", "`version`");
}

#[test]
fn a_file_that_cannot_be_read() {
    let error = load_all(&[], &[]).unwrap_err();
    assert_eq!((error.file(), error.line(), error.column()), (MAIN, None, None));
    assert!(error.to_string().starts_with("ops/main.yaml: cannot read it"));
}

#[test]
fn a_faulty_wave_guard_or_silence() {
    let query = "prometheus: {url: 'http://p', query: q, member_label: host}";
    for (fields, message, suggestion) in [
        ("budget: {waves: [5, §2]}".into(), "running totals", "[1, 10%, 50%]"),
        ("budget: {waves: [50%, 3, §50%]}".into(), "running totals", "[1, 10%, 50%]"),
        ("budget: {waves: [§0]}".into(), "empty", "1"),
        ("budget: {bake: 1m, approve_after_wave: §true}".into(), "only one wave", "waves"),
        ("guards: {g: §{interval: 1s}}".into(), "no poll", "prometheus"),
        (format!("guards: {{g: §{{{query}}}}}"), "which values", "`max`"),
        (format!("guards: {{g: {{{query}, max: §5%}}}}"), "not a number", "0.05"),
        (format!("guards: {{g: {{{query}, worse_than_rest: §20%}}}}"), "during a bake", "bake: 15m"),
        (format!("guards: {{g: {{{query}, worse_than_rest: §0.2}}}}"), "not a percentage", "20%"),
        (
            format!("guards: {{g: {{{query}, worse_than_rest: 20%, failures: §2}}}}"),
            "one bad comparison",
            "remove",
        ),
        (
            "guards: {g: {prometheus: {url: 'http://p', query: q}, max: 1, warm_up: §1m}}".into(),
            "member_label",
            "remove",
        ),
        (
            "guards: {g: {prometheus: {url: §'http://p/api/v1/query', query: q}, max: 1}}".into(),
            "own URL",
            "http://p",
        ),
        ("guards: {g: {run: §check $MEMBER_ID}}".into(), "whole service", "`health`"),
        (
            "guards: {g: {prometheus: {url: 'http://p', query: q, §max: 1}}}".into(),
            "unknown field",
            "one level up",
        ),
        ("guards: {g: {run: x, max: §1}}".into(), "goes with `prometheus`", "remove"),
        ("guards: {g: {run: x, assert: §response.text}}".into(), "goes with `http`", "remove"),
        (
            "guards: {g: {http: 'http://h', assert: §response.body}}".into(),
            "not a field of the response",
            "response.text",
        ),
        (
            "guards: {g: {http: 'http://h', assert: §'true'}}".into(),
            "does not read the response",
            "response.json",
        ),
        (
            "guards: {g: {alertmanager: {url: 'http://a', match: {host: §'web.*'}}}}".into(),
            "pattern",
            "one value",
        ),
        ("around: [{silence: §{alertmanager: 'http://a'}}]".into(), "every alert", "match"),
        (
            "around: [{http: {url: 'http://h', assert: §response.text}}]".to_owned(),
            "a gate or a guard",
            "remove",
        ),
    ] {
        let text = format!("kind: rolling-update\nmembers: [a]\neach: [{{run: x}}]\n{fields}");
        assert_refused(&[(MAIN, &text)], &[], message, suggestion);
    }
}
