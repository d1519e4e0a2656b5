use serde_json::json;

use super::{Condition, Template, Variables, render_json};
use crate::members::Member;

fn with_variables<T>(test: impl FnOnce(&Variables) -> T) -> T {
    let texts = |pairs: &[(&str, &str)]| pairs.iter().map(|&(k, v)| (k.into(), v.into())).collect();
    let params = texts(&[("version", "1.20"), ("off", "false"), ("on", "Yes"), ("n", "3"), ("empty", "")]);
    let secrets = texts(&[("TOKEN", "hunter2")]);
    let fields = [("zone".into(), json!("<a>")), ("tags".into(), json!({"Name": "w"}))].into();
    let member = Member { id: "web-1".into(), fields };
    let steps = |name: &str| match name {
        "text" | "step-1" => Some(" hello\n"),
        "data" => Some(r#"{"ok": true, "list": [1, "a"], "none": null}"#),
        _ => None,
    };
    test(&Variables { params: &params, member: Some(&member), secrets: Some(&secrets), steps: &steps })
}

fn rendered(source: &str) -> Result<String, String> {
    with_variables(|variables| Template::new(source).render(variables)).map_err(|error| error.to_string())
}

fn judged(source: &str) -> Result<bool, String> {
    with_variables(|variables| Condition::new(source).holds(variables)).map_err(|error| error.to_string())
}

#[test]
fn templates_render_every_variable_as_it_is() {
    for (source, text) in [
        ("plain } {\n", "plain } {\n"),
        ("app-{{ params.version }}\n", "app-1.20\n"),
        ("{{ member.id }} {{ member.zone }} {{ member.tags.Name }}", "web-1 <a> w"),
        ("{{ secrets.TOKEN }}", "hunter2"),
        ("{{ steps.text.stdout }}|{{ steps['step-1'].stdout }}", "hello|hello"),
        ("{{ steps.data.json.ok }} {{ steps.data.json.list }}", r#"true [1,"a"]"#),
        ("{{ steps.data.json.list[-1] }}{{ steps.data.json.list.0 }}", "a1"),
        ("{{ member.rack | default('r0') }} {{ params.empty or 'x' }}", "r0 x"),
        ("é{% if params.off %}a{% else %}b{% endif %}{{ 'c' if params.on else 'd' }}", "ébc"),
        ("{% for i in range(params.n | int) %}{{ i }}{% endfor %}", "012"),
        ("{{ 'a b' | urlencode }}", "a%20b"),
    ] {
        assert_eq!(rendered(source).as_deref(), Ok(text), "{source}");
    }
}

#[test]
fn an_error_names_what_is_undefined() {
    for (source, message) in [
        ("{{ params.nope }}", "`params.nope` is undefined"),
        ("{{ member.rack | tojson }}", "`member.rack` is undefined for member `web-1`"),
        ("{% if true %}{{ member.rack }}{% endif %}", "`member.rack` is undefined"),
        ("{{ steps.gone.stdout }}", "was skipped"),
        ("{{ steps.text.json.a }}", "is not JSON"),
        ("{{ steps.data.json.a.b }}", "`steps.data.json.a.b` is undefined"),
        ("{{ nope }}", "`nope` is undefined"),
        ("{{ params.n * 2 }}", "`params.n | int`"),
        ("{{ params.n | nope }}", "no filter `nope`"),
        ("{{ params.n", "does not parse"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "over 1000000 operations",
        ),
    ] {
        let error = rendered(source).unwrap_err();
        assert!(error.contains(message), "{source}: {error}");
    }
}

#[test]
fn an_error_never_quotes_a_secret() {
    for source in ["{{ secrets.TOKEN | bool }}", "{{ secrets.TOKEN | upper | bool }}"] {
        assert!(!rendered(source).unwrap_err().to_lowercase().contains("hunter2"));
    }
}

#[test]
fn text_is_judged_by_what_it_spells() {
    for (source, truth) in [
        ("params.off", false),
        ("params.on", true),
        ("params.empty", false),
        ("not params.off", true),
        ("not (params['on'])", false),
        ("params.off or params.empty", false),
        ("params.on and not params.off | lower", true),
        ("not member.rack | default('no')", true),
        ("member.rack is defined and member.rack == 'a'", false),
        ("params.version != \"dev\"", true),
        ("params.n | int > 2", true),
        ("steps.data.json.ok and steps.data.json.list[0] == 1", true),
        ("false", false),
    ] {
        assert_eq!(judged(source), Ok(truth), "{source}");
    }
}

#[test]
fn a_condition_that_would_mislead_is_an_error() {
    for (source, message) in [
        ("params.version", "neither true nor false"),
        ("not params.version", "neither true nor false"),
        ("params.on == true", "`params.on | bool`"),
        ("params.n > 10", "`params.n | int`"),
        ("params.n in [1, 3]", "`params.n | int`"),
        ("member.rack", "`member.rack` is undefined"),
        ("member.id.startswith('w')", "no methods"),
    ] {
        let error = judged(source).unwrap_err();
        assert!(error.contains(message), "{source}: {error}");
    }
}

#[test]
fn json_keeps_its_shape_and_escapes_what_is_rendered() {
    let body = json!({"a": ["\"{{ params.version }}\"", 2], "b": null});
    let rendered = with_variables(|variables| render_json(&body, variables));
    assert_eq!(rendered, Ok(json!({"a": ["\"1.20\"", 2], "b": null})));
}

#[test]
fn a_very_long_expression_is_an_error_and_no_crash() {
    assert!(rendered(&format!("{{{{ 1{} }}}}", " ~ params.n".repeat(100_000))).is_err());
    assert!(rendered(&format!("{{% if 0 %}}{}{{% endif %}}", "{% elif 0 %}".repeat(100_000))).is_err());
    assert_eq!(rendered(&format!("{{{{ 'a'{} }}}}", "|lower".repeat(190))).as_deref(), Ok("a"));
}
