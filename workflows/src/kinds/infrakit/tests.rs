//! `vectors.json` holds invented inputs, with what InfraKit itself gave for each.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

use super::{description, duration, member};
use crate::{
    kinds::sync::{EntrySpec, KeySelector},
    syntax::template::Template,
};

/// The vectors of one section.
pub(crate) fn vectors(section: &str) -> &'static [Value] {
    static ALL: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(include_str!("vectors.json")).unwrap());
    ALL[section].as_array().unwrap()
}

fn go_key(selector: &str, description: &Value) -> Result<String, String> {
    KeySelector::Go(selector.to_owned()).key(&member(description).unwrap(), false, &BTreeMap::new())
}

#[test]
fn durations_read_as_in_go() {
    for vector in vectors("duration") {
        let text = vector["json"].as_str().unwrap().trim_matches('"');
        let expected = vector["expect"]["nanos"]
            .as_i64()
            .ok_or_else(|| vector["expect"]["error"].as_str().unwrap().to_owned());
        assert_eq!(duration::nanoseconds(text), expected);
    }
}

#[test]
fn selectors_give_infrakits_keys_but_none_for_an_absent_value() {
    for vector in vectors("key_selector") {
        let expected = match vector["name"].as_str().unwrap() {
            "decoded large number" => Some("48151623"),
            "properties as text" => Some(r#"{"a":1}"#),
            "string function on ID" => Some("VM-17"),
            _ if vector["quirk"].is_string() => None,
            _ => vector["expect"]["key"].as_str(),
        };
        let key = go_key(vector["selector"].as_str().unwrap(), &vector["description"]);
        assert_eq!(key.as_deref().ok(), expected, "{}: {key:?}", vector["name"]);
    }
}

#[test]
fn helpers_take_their_arguments_in_sprigs_order() {
    let description =
        json!({"ID": "vm-1.example", "Properties": {"n": 48151623, "big": 9007199254740993u64}});
    for (selector, key) in [
        (r#"{{ .ID | trimPrefix "vm-" | trimSuffix ".example" }}"#, "1"),
        (r#"{{ .ID | replace "." "_" | quote }}"#, r#""vm-1_example""#),
        (r#"{{ splitList "." .ID | first }} {{ (split "." .ID)._1 }}"#, "vm-1 example"),
        (r#"{{ splitList "-" .ID | join "+" }}"#, "vm+1.example"),
        (r#"{{ index .Tags "zone" | default "none" }} {{ coalesce .LogicalID .ID }}"#, "none vm-1.example"),
        (r#"{{ if hasPrefix "vm" .ID }}{{ sub 5 2 }}{{ end }}"#, "3"),
        (
            r#"{{ with jsonDecode .Properties }}{{ printf "%.0f" .n }} {{ .big }}{{ end }}"#,
            "48151623 9007199254740993",
        ),
        ("{{ jsonDecode $.Properties | toJson }}", r#"{"big":9007199254740993,"n":48151623}"#),
    ] {
        assert_eq!(go_key(selector, &description).as_deref(), Ok(key));
    }
}

#[test]
fn a_template_sees_nothing_but_the_description_and_hides_no_absent_value() {
    for (selector, error) in [
        (r#"{{ env "HOME" }}"#, "no function `env`"),
        (r#"{{ include "file:///x" }}"#, "no function `include`"),
        (r#"{{ define "a" }}x{{ end }}"#, "not supported"),
        (r#"{{ printf "%s-%v" .ID .LogicalID }}"#, "absent"),
        ("{{ print .LogicalID }}", "absent"),
        ("{{ .LogicalID | upper }}", "absent"),
        ("{{ int .LogicalID }}", "absent"),
        ("{{ div 1 0 }}", "no result"),
        ("{{ if false }}x{{ end }}", "empty"),
    ] {
        let key = go_key(selector, &json!({"ID": "a"}));
        assert!(key.as_ref().is_err_and(|text| text.contains(error)), "{selector}: {key:?}");
    }
}

#[test]
fn a_description_survives_as_a_member() {
    let full = json!({"ID": "a", "LogicalID": "l", "Tags": {"A.b": "c"}, "Properties": {"n": 1.5}});
    assert_eq!(description(&member(&full).unwrap()), full);
    assert_eq!(member(&full).unwrap().tag("A.b"), Some("c"));
    assert!(member(&json!({"ID": "a", "LogicalID": null, "Tags": null})).unwrap().fields.is_empty());
    for faulty in [json!([]), json!({"ID": ""}), json!({"ID": 1}), json!({"ID": "a", "Tags": {"n": 1}})] {
        assert!(member(&faulty).is_err(), "{faulty}");
    }
}

#[test]
fn jinja_knows_an_item_as_member_or_as_entry() {
    let item = member(&json!({"ID": "a", "Tags": {"zone": "x\"y"}})).unwrap();
    let params = BTreeMap::from([("domain".to_owned(), "test".to_owned())]);
    let key =
        |source: &str, is_entry| KeySelector::Jinja(Template::new(source)).key(&item, is_entry, &params);
    assert_eq!(key("{{ member.id }}.{{ params.domain }}", false).as_deref(), Ok("a.test"));
    assert_eq!(key("{{ entry.tags.zone }}", true).as_deref(), Ok("x\"y"));
    assert_eq!(key("{{ entry.rack }}", true).unwrap_err(), "`entry.rack` is undefined for entry `a`");
    assert!(key("{{ entry.id }}", false).is_err() && key("{{ member.id }}", true).is_err());
    let spec = EntrySpec::Jinja(json!({"zone": ["{{ member.tags.zone }}"], "ttl": 60}));
    assert_eq!(spec.render(&item, &params), Ok(json!({"zone": ["x\"y"], "ttl": 60})));
}
