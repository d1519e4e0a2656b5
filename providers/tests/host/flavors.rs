//! The built-in flavors, and flavors in gates and health checks.

use std::{
    fs,
    sync::atomic::{AtomicU8, Ordering},
};

use rollbook_engine::Period;
use rollbook_workflows::{
    effect::{Creation, HealthPolls, Outcome, Polling, Request, Target, Work},
    kinds::group::Allocation,
    provider::Flavor,
    steps::Pass,
};
use serde_json::{Value, json};

use crate::{
    bed::*,
    plugin_server::*,
    plugins::recorded_creation,
    provider::*,
    provider_commands::{commands, input_of},
};

tests![
    the_built_in_vanilla_prepares_as_the_real_one_did,
    built_in_flavors_refuse_what_they_cannot_do,
    a_combo_prepares_each_part_from_the_same_input_and_merges_in_order,
    a_combo_reports_the_first_health_that_is_not_healthy,
    a_combo_drains_every_part_whatever_fails,
    gates_and_health_checks_take_only_healthy_for_good,
];

const FLAVOR: &str = "flavor-vanilla";

fn combo(plugins: &[&str]) -> Box<Flavor> {
    Box::new(flavor("combo", plugins.iter().map(|plugin| json!({"Plugin": plugin})).collect()))
}

fn health(flavor: Box<Flavor>, id: &str) -> Request {
    request(Target::FlavorHealth(flavor, member(id, json!({}))))
}

async fn the_built_in_vanilla_prepares_as_the_real_one_did() {
    let bed = Bed::new();
    fs::create_dir(bed.path("plugins")).unwrap();
    drop(std::os::unix::net::UnixListener::bind(bed.path("plugins").join(FLAVOR)).unwrap());
    let (input, real) = (input_of(&bed, recorded_creation()).await, recorded("prepare").1["Spec"].take());
    assert_eq!(
        ["spec", "tags", "init", "logical_id", "attachments"].map(|field| &input[field]),
        ["Properties", "Tags", "Init", "LogicalID", "Attachments"].map(|field| &real[field])
    );
}

async fn built_in_flavors_refuse_what_they_cannot_do() {
    let bed = Bed::new();
    let validate = async |name, properties| {
        bed.ask(
            &commands("exit 1"),
            validation(json!({}), Some(flavor(name, properties)), Allocation::Size(1)),
        )
        .await
    };
    assert_eq!(validate("vanilla", Value::Null).await, done(""));
    assert_eq!(validate("combo", Value::Null).await, done(""));
    let url = json!({"initscripttemplateurl": "str://y"});
    for (name, properties, cause) in [
        ("vanilla", recorded("flavor validate rejects").0["Properties"].take(), "but not both"),
        ("vanilla", url.clone(), "`InitScriptTemplateURL` needs InfraKit's own"),
        ("combo", json!([{"Plugin": "vanilla", "Properties": url}]), "`InitScriptTemplateURL` needs"),
        ("vanilla", json!({"Init": "one line"}), "the flavor's `Init`"),
        ("vanilla", json!([]), "in place of a map"),
        ("combo", json!({}), "must be a list"),
        ("combo", json!([{"Plugin": "swarm"}]), "Failed to find Flavor plugin 'swarm':"),
    ] {
        assert_failed(&validate(name, properties).await, cause);
    }
}

async fn a_combo_prepares_each_part_from_the_same_input_and_merges_in_order() {
    let bed = Bed::new();
    let spec = json!({"Properties": "dropped", "Init": "two", "Tags": {"a": "2", "b": "2"}});
    let real =
        Server::answering(FLAVOR, move |_| Reply::result(json!({"Spec": spec}))).on_socket(&bed, "real");
    let parts = json!([
        {"Plugin": "vanilla", "Properties": {"Init": ["one"], "Tags": {"a": "1"}}},
        {"Plugin": "combo", "Properties": [{"Plugin": "real"}, {"Plugin": "vanilla"}]},
        {"plugin": "vanilla", "properties": {"init": ["three"], "tags": {"b": "3"}}},
    ]);
    let flavor = Some((flavor("combo", parts), "web".into(), Allocation::Size(3)));
    let input = input_of(&bed, Creation { flavor, ..creation("k", json!({"cpu": 2})) }).await;
    let tags = json!({"a": "2", "b": "3", "rollbook.group": "web", "rollbook.key": "k"});
    assert_eq!(input, json!({"key": "k", "spec": {"cpu": 2}, "tags": tags, "init": "one\ntwo\nthree"}));
    let params = &real.calls()[0]["params"];
    assert_eq!(
        (&params["Spec"]["Init"], &params["Index"]),
        (&json!(""), &json!({"Group": "web", "Sequence": 3}))
    );
}

async fn a_combo_reports_the_first_health_that_is_not_healthy() {
    let bed = Bed::new();
    for (name, health) in [("unsure", 0), ("well", 1), ("ill", 2)] {
        Server::answering(FLAVOR, move |_| Reply::result(json!({"Health": health}))).on_socket(&bed, name);
    }
    assert_eq!(bed.send(health(combo(&["vanilla", "well"]), "a")).await, done(""));
    assert_failed(
        &bed.send(health(combo(&["well", "ill", "unsure"]), "a")).await,
        "'ill' reports it unhealthy",
    );
    assert_failed(
        &bed.send(health(combo(&["unsure", "ill"]), "a")).await,
        "'unsure' reports it of unknown health",
    );
}

async fn a_combo_drains_every_part_whatever_fails() {
    let bed = Bed::new();
    Server::answering(FLAVOR, |_| Reply::error("busy")).on_socket(&bed, "refuses");
    Server::answering(FLAVOR, |_| Reply::HangUp).on_socket(&bed, "dies");
    let last = Server::answering(FLAVOR, |_| recorded_reply("drain")).on_socket(&bed, "last");
    let drain = |plugins| bed.send(request(Target::FlavorDrain(combo(plugins), member("a", json!({})))));
    assert_eq!(drain(&["vanilla", "last"]).await, done(""));
    assert_eq!(drain(&["refuses", "last"]).await, Outcome::failed("busy"));
    assert_unknown(&drain(&["dies", "refuses", "last"]).await, false);
    assert_eq!(last.calls().len(), 3);
}

async fn gates_and_health_checks_take_only_healthy_for_good() {
    let (bed, polls) = (Bed::new(), AtomicU8::new(0));
    let server =
        Server::answering(FLAVOR, move |request| match request["params"]["Instance"]["ID"].as_str() {
            Some("late") => {
                Reply::result(json!({"Health": u8::from(polls.fetch_add(1, Ordering::SeqCst) >= 2)}))
            }
            _ => Reply::error("who?"),
        });
    let server = server.on_socket(&bed, "swarm");
    let poll = |id| bed.confined(health(Box::new(flavor("swarm", Value::Null)), id));
    let gate = Polling {
        poll: poll("late"),
        pass: Pass::Count(2),
        interval: Period::millis(1),
        time_left: Period::seconds(100),
        unlike: None,
    };
    assert_eq!(bed.perform(Work::Gate(gate)).await, done(""));
    assert_eq!(server.calls().len(), 4);

    let polls = ["late", "lost"].map(|id| (id.to_owned(), Ok(poll(id)))).into();
    let outcome = bed.perform(Work::HealthCheck(HealthPolls { polls, ..Default::default() })).await;
    assert_eq!(outcome, Outcome::HealthChecked(tags(&[("lost", "who?")])));
}
