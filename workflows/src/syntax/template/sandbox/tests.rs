use std::collections::BTreeMap;

use minijinja::Environment;
use serde_json::json;

use crate::{
    members::Member,
    syntax::template::{Condition, Template, Variables, budget::WorkBudget, render_json},
};

fn with_variables<T>(test: impl FnOnce(&Variables) -> T) -> T {
    let member = Member { id: "a".into(), fields: BTreeMap::new() };
    test(&Variables { params: &BTreeMap::new(), member: Some(&member), secrets: None, steps: &|_| None })
}

fn rendered(source: &str) -> Result<String, String> {
    with_variables(|variables| Template::new(source).render(variables)).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(source: &str, words: &str) {
    let shown: String = source.chars().take(300).collect();
    let error = rendered(source).map(|text| text.len()).expect_err(&shown);
    assert!(error.contains(words), "{shown}: {error}");
}

/// A template that starts `ns.s` as `start`, and sets it to `step` again and again.
fn looped(start: &str, step: &str, turns: usize) -> String {
    format!(
        "{{% set ns = namespace(s={start}) %}}{{% for i in range({turns}) %}}{{% set ns.s = {step} %}}{{% endfor %}}"
    )
}

#[test]
fn the_checks_change_no_result() {
    let plain = Environment::new();
    for source in [
        "{{ [1, 2] + [3] }} {{ ((1,) + (2,)) ~ '' }} {{ [0] * 3 }} {{ 2 * [1] + [2] }} {{ 'ab' * 2 }} {{ 2 * 3 + 1 }}",
        "{% set a, b = 7, 2 %}{{ a + b }} {{ a - b }} {{ a + (b if a > b else 1) }} {{ 'x' ~ a }} {{ 1 if b < a < 9 }}",
        "{% set s = 'héllo' %}{{ s[1] }}{{ s[1:3] }}{{ s[::-1] }}{{ s + s }}{{ 1 if 'll' in s }}{{ 1 if s not in [s, 1] }}",
        "{% set l = [3, 1, 2] %}{{ l[1:] }} {{ (l + l)[4] }} {{ (l + l) | length }} {{ l | reverse }} {{ (l + l) | last }}",
        "{% for x in [1] + [2, 3] if x != 2 %}{{ x }}{{ loop.cycle('a', 'b') }}{{ ',' if not loop.last }}{% endfor %}",
        "{% for x in [1, 1] + [2] %}{{ x if loop.changed(x) }}{{ loop.length }}{% else %}none{% endfor %}",
        "{% for x in [[1, [2]], 3] recursive %}{% if x is sequence %}({{ loop(x) }}){% else %}{{ x }}{% endif %}{% endfor %}",
        "{% for k, v in {'b': 1, 'a': 1 + 1} | items %}{{ k }}={{ v }}{% endfor %}{{ dict({'a': 1}, b=2).b }}",
        "{{ ['a', 'b'] | map('upper') | map('replace', 'A', 'c') | join('-') }} {{ range(9) | select('in', [2, 4]) | sum }}",
        "{% set l = [{'z': 'b', 'n': 1}, {'z': 'a', 'n': 2}] %}{{ l | selectattr('n', '>', 1) | map(attribute='z') | first }}\
         {% for g in l | groupby('z') %}{{ g.grouper }}{{ g.list[0].n }}{% endfor %}{{ l | sort(attribute='z,n') | tojson(2) }}",
        "{{ [1] | chain([2]) | tojson }} {{ {'a': 1} | chain({'b': 2}) | tojson }} {{ [1, 2] | zip('ab') | list | tojson }}",
        "{{ '%s-%s' | format(*['a', 'b']) }} {{ 'a b' | split | last }} {{ [2, 1] | sort(**{'reverse': true}) | join }}",
        "{{ [[1], [2]] | sum(start=[]) | join }} {{ {'a': 1} | attr('a') }} {{ 1 if 'ab' is startingwith 'a' }}",
        "{% set ns = namespace({'n': 1}) %}{% for i in range(3) %}{% set ns.n = ns.n + i %}{% endfor %}{{ ns.n }}{{ ns['n'] }}",
        "{% filter upper %}a{% endfilter %}{% set t | trim('x') %}xbx{% endset %}{% with u = t ~ t %}{{ u }}{% endwith %}",
    ] {
        assert_eq!(rendered(source), Ok(plain.render_str(source, ()).unwrap()), "{source}");
    }
}

#[test]
fn large_templates_of_the_usual_kinds_still_render() {
    let hosts = "{% set hosts = range(100000) | list %}";
    for (source, text) in [
        (looped("0", "ns.s + i", 100_000) + "{{ ns.s }}", "4999950000"),
        (
            looped("[]", "ns.s + [{'id': 'web-' ~ i}]", 12_000) + "{{ ns.s | length }} {{ ns.s[-1].id }}",
            "12000 web-11999",
        ),
        (format!("{hosts}{{% for i in hosts %}}{{{{ i if hosts[i] == 99999 }}}}{{% endfor %}}"), "99999"),
        (format!("{hosts}{{% for i in hosts %}}{{{{ i if hosts | length == 0 }}}}{{% endfor %}}"), ""),
        (format!("{hosts}{{{{ hosts | select('odd') | map('string') | join(',') | length }}}}"), "294444"),
        (
            format!("{{{{ 99999 in [{}] }}}}", (0..100_000).map(|n| format!("{n},")).collect::<String>()),
            "true",
        ),
    ] {
        assert_eq!(rendered(&source).as_deref(), Ok(text));
    }
}

#[test]
fn a_value_that_is_too_deep_is_refused() {
    for step in
        ["[ns.s]", "(ns.s,)", "ns.s, 1", "{'a': ns.s}", "dict(a=ns.s)", "ns.s | batch(1)", "ns.s | zip"]
    {
        assert_refused(&looped("[1]", step, 90_000), "over 48 deep");
    }
    assert_refused("{% for x in [1] recursive %}{{ loop([[x]]) }}{% endfor %}", "over 48 deep");
    for step in ["namespace(a=ns.s)", "ns", "loop", "[ns]", "[loop]", "loop.changed(loop)"] {
        assert_refused(&looped("1", step, 90_000), "namespace or `loop`");
    }
    assert_refused(
        &looped("1", "([1] | groupby('a', default=[ns.s]))[0].list", 90_000),
        "`default` of `groupby`",
    );
    assert_refused("{{ 'a' | map(*['map'] * 9999) }}", "too many arguments");
    assert_refused("{{ 'a' | map('$filter', '$filter') }}", "is not valid");
}

#[test]
fn a_lazy_value_keeps_no_chain_of_its_sources() {
    for (start, step) in [
        ("[1]", "ns.s[0:]"),
        ("[1]", "ns.s * 1"),
        ("[1]", "ns.s | reverse"),
        ("[1]", "ns.s | chain([])"),
        ("[1]", "[ns.s] | map('chain', range(0)) | first"),
        ("[1]", "[ns.s] | sum(start=[])"),
        ("{'a': 1}", "ns.s | chain(ns.s)"),
    ] {
        assert_eq!(
            rendered(&(looped(start, step, 10_000) + "{{ ns.s | length }}")).as_deref(),
            Ok("1"),
            "{step}"
        );
    }
}

#[test]
fn a_value_that_is_too_large_is_refused() {
    let text = "{% set s = 'x' * 1000000 %}";
    for step in ["[ns.s, ns.s]", "ns.s + ns.s", "ns.s * 2", "ns.s | chain(ns.s)", "{1: ns.s, 2: ns.s}"] {
        assert_refused(&format!("{text}{}", looped("[s]", step, 40)), "over 32 MiB");
    }
    assert_refused(&format!("{text}{}", looped("(s,)", "ns.s + ns.s", 40)), "over 32 MiB");
    for expr in [
        "([([([([1] * 999)] * 999)] * 999)] * 999) == ([([([([1] * 999)] * 999)] * 999)] * 999)",
        "[1] * 99999999 ~ ''",
        "member[([1] or 1) * 99999999 ~ '']",
        "[1] | batch(9999, s)",
        "range(9999) | map(attribute='a', default=s)",
        "[[1]] | tojson(indent=9999999999)",
        "('%(a)s' * 9999) | format(a=s)",
        "(s * 30) | split('x')",
        "[{'a': s}] | sort(attribute='a,' * 9999)",
    ] {
        assert_refused(&format!("{text}{{{{ {expr} }}}}"), "over 32 MiB");
    }
    assert_refused(&format!("{text}{{% for i in range(40) %}}{{{{ s }}}}{{% endfor %}}"), "over 32 MiB");
    let condition = Condition::new("[1] * 99999999 == [1] * 99999999");
    assert!(
        with_variables(|variables| condition.holds(variables)).unwrap_err().message.contains("over 32 MiB")
    );
}

#[test]
fn reading_through_large_values_again_and_again_is_refused() {
    let values = "{% set a, b = 'x' * 50000, 'x' * 50000 %}{% set c, d = [[a]], [[b]] %}";
    let repeated =
        |expr: &str| format!("{values}{{% for i in range(999) %}}{{% set x = {expr} %}}{{% endfor %}}");
    for expr in [
        "a == b",
        "c == d",
        "c <= d <= c",
        "c in [d]",
        "c is eq(d)",
        "a is lower",
        "a[49999]",
        "a[-1:]",
        "{a: 1}[b]",
        "loop.changed(c)",
        "c | select('eq', d[0])",
        "(c + d) | unique",
        "a | trim('y' * 9999 ~ 'x')",
        "([[1]] * 9999) | sum(start=[])",
    ] {
        // A small budget keeps the test short.
        let _budget = WorkBudget::open(2_000_000);
        assert_refused(&repeated(expr), "too much work");
    }
    assert_refused(
        &repeated("c == d").replace("range(999)", "range(99999)"),
        "takes over 1000000 operations",
    );
    let _budget = WorkBudget::open(2_000_000);
    assert_eq!(rendered(&repeated("[c | length, a == 'x', i in [1, 2]]")).as_deref(), Ok(""));
}

#[test]
fn the_templates_of_one_json_value_share_a_budget() {
    let body = json!(vec!["{{ 'x' * 1000000 }}"; 9999]);
    let error = with_variables(|variables| render_json(&body, variables)).map(drop).unwrap_err();
    assert_eq!(error.message, "this template and those before it take too much work together");
    assert_eq!(rendered("{{ 1 + 1 }}").as_deref(), Ok("2"));
}

#[test]
fn a_source_that_is_too_long_or_too_deep_is_refused() {
    assert_refused(&"{{ 1 }}".repeat(100_000), "over 250000 names, values and symbols");
    assert_refused(&format!("{{{{ {} }}}}", "a".repeat(1025)), "over 1024 bytes");
    assert_refused(&"{% if 1 %}".repeat(9999), "does not parse");
    let (open, close) = ("{% if true %}".repeat(100), "{% endif %}".repeat(100));
    let deepest =
        format!("{open}{{% if 0 %}}{}{{% else %}}a{{% endif %}}{close}", "{% elif 0 %}".repeat(190));
    assert_eq!(rendered(&deepest).as_deref(), Ok("a"));
}

#[test]
fn what_minijinja_would_panic_on_is_an_error() {
    assert_refused("{% for i in [1] %}{{ loop.cycle() }}{% endfor %}", "needs at least one value");
}

#[test]
fn no_function_prints_every_variable() {
    assert_refused("{{ debug() }}", "`debug` is undefined");
}
