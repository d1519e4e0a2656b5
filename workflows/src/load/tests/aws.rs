//! The `ec2` and `elb` providers.

use serde_json::json;

use super::{
    MAIN,
    accepted::{assert_parts, stored},
    load_all,
    refused::assert_refused,
    workflow,
};

const ARN: &str = "arn:aws:elasticloadbalancing:eu-west-1:111122223333:targetgroup/web/1";

fn group(spec: &str) -> String {
    format!("kind: rolling-update\ngroup: {{size: 1, provider: {{ec2: {{}}}}, spec: {spec}}}")
}

fn sync(source: &str, target: &str) -> String {
    format!("kind: enrollment-sync\nmembers: {{ec2: {source}}}\ntarget: {target}")
}

#[test]
fn a_spec_keeps_only_what_was_written_and_as_text() {
    let json = stored(&[(MAIN, &group("{launch_template: {name: web, version: 3}, tags: {v: 1.20}}"))], &[]);
    let spec = json!({"launch_template": {"name": "web", "version": "3"}, "tags": {"v": "1.20"}});
    assert_parts(&json, "/body/group", &json!({"goal/spec": spec, "provider/deduplicates": true}));
}

#[test]
fn a_run_records_the_account_of_each_way_to_aws_that_a_child_has() {
    let child = sync("{profile: prod, tags: {a: b}}", &format!("{{elb: '{ARN}'}}"));
    let definition =
        load_all(&[(MAIN, &workflow("[{use: lb.yaml}]")), ("ops/lb.yaml", &child)], &[]).unwrap();
    assert_eq!(json!(definition.aws()), json!([{"profile": "prod"}, {"region": "eu-west-1"}]));
}

#[test]
fn a_faulty_use_of_aws() {
    let (source, target) = ("{tags: {a: b}}", "{elb: web}");
    let nodes = |terminate| format!("kind: node-replacement\nnodes: {{}}\nterminate: {terminate}");
    for (text, message, suggestion) in [
        (group("§{image: ami-1}"), "does not say what to launch", "`instance_type`"),
        (group("{image: §latest, instance_type: a}"), "not the id of an image", "ami-"),
        (group("{§imgae: ami-1}"), "unknown field", "`image`"),
        (group("{launch_template: §{name: a, version: $Latest}}"), "must be a fixed number", "number"),
        (group("{launch_template: §{version: 1}}"), "one launch template", "`name` or `id`"),
        (group("{image: ami-1, instance_type: a, tags: §{rollbook.group: b}}"), "reserved", "another"),
        (group("{}").replace("{ec2: {}}", "{elb: §web}"), "makes no instances", "`target`"),
        (sync("§{}", target), "every instance", "`tags`"),
        (sync("{tags: {§a: []}}", target), "no value", "at least one"),
        (sync("{tags: {a: b}, region: §a.b}", target), "not the name of a region", "eu-west-1"),
        (sync(source, "{ec2: §{}}"), "cannot be a sync's target", "`elb`"),
        (sync(source, "{elb: §arn:aws:s3:::web}"), "not the ARN of a target group", "name"),
        (
            sync(source, &format!("{{elb: {{target_group: §'{ARN}', region: us-east-1}}}}")),
            "in eu-west-1",
            "`region`",
        ),
        (sync(source, "{elb: web}\nspec: §{port: 1}"), "each member's key", "remove"),
        (nodes("{ec2: {}, §on_unknown: ask}"), "unknown field", ""),
    ] {
        assert_refused(&[(MAIN, &text)], &[], message, suggestion);
    }
}
