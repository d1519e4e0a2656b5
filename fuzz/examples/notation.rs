//! The short texts inside a file: Jinja and Go templates, conditions, durations, selectors and the like.

#![no_main]

use std::collections::BTreeMap;

use rollbook_engine::Period;
use rollbook_workflows::{
    fuzzing,
    kinds::{
        infrakit,
        instance_group::resources::aws_auth::{self, Claim},
        sync::KeySelector,
    },
    members::Member,
    syntax::template::{Condition, Template, Variables},
};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let params = BTreeMap::from([("version".to_owned(), "1.20".to_owned())]);
    let fields =
        BTreeMap::from([("zone".to_owned(), json!("a")), ("tags".to_owned(), json!({"role": "db"}))]);
    let member = Member { id: "web-1".to_owned(), fields };
    let steps = |_: &str| Some(r#"{"ready": true, "ports": [80]}"#);
    let variables =
        Variables { params: &params, member: Some(&member), secrets: Some(&params), steps: &steps };

    _ = Template::new(text).render(&variables);
    _ = Condition::new(text).holds(&variables);
    _ = KeySelector::Go(text.to_owned()).key(&member, false, &params);
    _ = serde_json::from_str(text).map(|description| infrakit::member(&description));
    _ = text.parse::<Period>();
    fuzzing::read_notations(text);
    map_a_role(text);
});

/// Checks that adding a role to `aws-auth` adds that role and keeps all existing ones.
fn map_a_role(text: &str) {
    let map = json!({"data": {"mapRoles": text}});
    let Ok(mut wanted) = aws_auth::read(&map, "web").map(|mapped| mapped.present) else { return };
    let claim = Claim { owner: "web".into(), role: "arn:web".into(), groups: Some(vec!["nodes".into()]), keeps_entry: false };
    wanted.insert(claim.role.clone());
    let revised = aws_auth::revise(&map, &claim).unwrap().unwrap_or(map);
    assert_eq!(aws_auth::read(&revised, "web").unwrap().present, wanted);
}
