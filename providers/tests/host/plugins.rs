//! The `infrakit` provider.

use std::fs;

use rollbook_workflows::{
    effect::{Creation, Outcome, ProviderOperation, Target, Work},
    kinds::{group::Allocation, infrakit},
    members::Shape,
    provider::{Backend, Flavor, Tags},
};
use serde_json::{Value, json};

use crate::{bed::*, plugin_server::*, provider::*};

tests![
    an_instance_lives_its_life_by_the_recorded_requests,
    the_flavor_is_validated_first_and_plugins_speak_for_themselves,
    a_plugin_that_is_absent_dead_or_of_another_kind_is_not_found,
    plugins_are_found_by_url_by_long_path_and_under_the_home_folders,
    a_type_goes_with_each_call,
    absent_properties_are_null_and_our_tags_survive_the_flavor,
    a_prepare_without_an_answer_has_failed_and_provisions_nothing,
    a_change_without_a_clear_answer_is_unknown,
    a_change_that_is_stopped_under_way_is_unknown,
    a_listing_is_whole_and_masked_or_a_failure,
];

const FILE: &str = "instance-file";
const VANILLA: &str = "flavor-vanilla";

fn plugin(name: &str) -> Backend {
    Backend::Infrakit { plugin: name.into() }
}

pub fn recorded_flavor() -> Flavor {
    flavor(VANILLA, recorded("prepare").0["Properties"].clone())
}

fn quorum() -> Allocation {
    Allocation::LogicalIds(vec!["10.4.0.7".into()])
}

pub fn recorded_creation() -> Creation {
    Creation {
        tags: serde_json::from_value(recorded("prepare").0["Spec"]["Tags"].take()).unwrap(),
        logical_id: Some("10.4.0.7".into()),
        flavor: Some((recorded_flavor(), "ore".into(), quorum())),
        ..creation("k", json!({"cpu": 2}))
    }
}

fn ore() -> ProviderOperation {
    ProviderOperation::List(tags(&[("infrakit.group", "ore")]))
}

fn provision() -> ProviderOperation {
    ProviderOperation::Create(creation("k", json!({})))
}

async fn an_instance_lives_its_life_by_the_recorded_requests() {
    let (bed, file) = (Bed::new(), plugin(FILE));
    Server::replaying(FILE).on_socket(&bed, FILE);
    let vanilla = Server::replaying(VANILLA).on_socket(&bed, VANILLA);

    assert_eq!(
        bed.ask(&file, validation(json!({"cpu": 2}), Some(recorded_flavor()), quorum())).await,
        done("")
    );
    assert_eq!(listed(bed.ask(&file, ore()).await), []);
    let id = created(bed.ask(&file, ProviderOperation::Create(recorded_creation())).await);
    let [member] = listed(bed.ask(&file, ore()).await).try_into().unwrap();
    assert_eq!(member.id, id);
    assert_eq!(infrakit::description(&member), recorded("describe with properties").1["Descriptions"][0]);

    let label = ProviderOperation::Label { id, tags: tags(&[("infrakit.config.hash", "abc")]) };
    assert_eq!(bed.ask(&file, label).await, done(""));
    for target in [Target::FlavorHealth, Target::FlavorDrain] {
        assert_eq!(bed.send(request(target(Box::new(recorded_flavor()), member.clone()))).await, done(""));
    }
    let destroy = ProviderOperation::Destroy { member, is_replaced: true };
    assert_eq!(bed.ask(&file, destroy.clone()).await, done(""));
    assert_failed(&bed.ask(&file, destroy).await, "no such file or directory");
    assert_eq!(vanilla.calls().len(), 4);
}

async fn the_flavor_is_validated_first_and_plugins_speak_for_themselves() {
    let (bed, file) = (Bed::new(), plugin(FILE));
    Server::replaying(FILE).on_socket(&bed, FILE);
    Server::replaying(VANILLA).on_socket(&bed, VANILLA);
    let bad = flavor(VANILLA, recorded("flavor validate rejects").0["Properties"].take());
    assert_eq!(
        bed.ask(&file, validation(json!([1]), Some(bad), quorum())).await,
        Outcome::failed(r#"Either "Init" or "InitScriptTemplateURL" can be specified but not both"#)
    );
    assert_eq!(
        bed.ask(&file, validation(json!([1]), Some(recorded_flavor()), quorum())).await,
        Outcome::failed("json: cannot unmarshal array into Go value of type file.Spec")
    );
}

async fn a_plugin_that_is_absent_dead_or_of_another_kind_is_not_found() {
    let bed = Bed::new();
    let swarm = Some(flavor("swarm/worker", Value::Null));
    let outcome = bed.ask(&plugin("vm"), validation(Value::Null, swarm, quorum())).await;
    assert_failed(&outcome, "Failed to find Flavor plugin 'swarm/worker':there is no socket `swarm`");

    Server::replaying(VANILLA).on_socket(&bed, "other");
    drop(std::os::unix::net::UnixListener::bind(bed.path("plugins/dead")).unwrap());
    fs::write(bed.path("plugins/odd.listen"), "what").unwrap();
    for (name, cause) in [
        ("vm", "there is no socket"),
        ("dead", "refused"),
        ("other", "it serves [Flavor/0.1.1], and not Instance/0.6.1"),
        ("odd", "odd.listen does not hold"),
    ] {
        for operation in [ore(), provision()] {
            let outcome = bed.ask(&plugin(name), operation).await;
            assert_failed(&outcome, &format!("Failed to find Instance plugin '{name}':"));
            assert_failed(&outcome, cause);
        }
    }
}

async fn plugins_are_found_by_url_by_long_path_and_under_the_home_folders() {
    let (bed, long) = (Bed::new(), "x".repeat(150));
    let server = Server::answering(FILE, |_| recorded_reply("describe empty")).on_socket(&bed, &long);
    server.on_tcp(&bed, "remote").await;
    assert_eq!(bed.list(&plugin(&long)).await, []);
    assert_eq!(bed.list(&plugin("remote")).await, []);

    std::os::unix::fs::symlink(".", bed.path(".infrakit")).unwrap();
    let folder = bed.folder.path().to_str().unwrap();
    for (infrakit_home, home) in [(folder, format!("{folder}/elsewhere")), ("", folder.to_owned())] {
        let mut request = operation(&plugin("remote"), ore());
        request.env =
            tags(&[("INFRAKIT_PLUGINS_DIR", ""), ("INFRAKIT_HOME", infrakit_home), ("HOME", &home)]);
        assert_eq!(listed(bed.perform(Work::List(request, Shape::default())).await), []);
    }
}

async fn a_type_goes_with_each_call() {
    let bed = Bed::new();
    let server = Server::answering(FILE, |_| recorded_reply("unknown type")).on_socket(&bed, FILE);
    assert_eq!(
        bed.ask(&plugin("instance-file/disk"), destruction("a")).await,
        Outcome::failed("no-plugin:disk")
    );
    assert_eq!(
        server.calls()[0]["params"],
        json!({"Type": "disk", "Instance": "a", "Context": {"Reason": "terminate"}})
    );
}

async fn absent_properties_are_null_and_our_tags_survive_the_flavor() {
    let bed = Bed::new();
    let file = Server::answering(FILE, |_| recorded_reply("provision")).on_socket(&bed, FILE);
    Server::replaying(VANILLA).on_socket(&bed, VANILLA);
    let spec = json!({"Properties": {"new": 1}, "Tags": {"rollbook.group": "theirs", "role": "db"}, "LogicalID": "z"});
    Server::answering(VANILLA, move |_| Reply::result(json!({"Spec": spec}))).on_socket(&bed, "greedy");
    let flavored = |name| Some((flavor(name, Value::Null), "ore".into(), Allocation::Size(1)));

    let bare = Creation { tags: Tags::new(), flavor: flavored(VANILLA), ..creation("k", Value::Null) };
    created(bed.ask(&plugin(FILE), ProviderOperation::Create(bare)).await);
    assert_eq!(file.calls()[0]["params"]["Spec"], recorded("prepare with null properties").1["Spec"]);

    let named =
        Creation { logical_id: Some("a".into()), flavor: flavored("greedy"), ..creation("k", Value::Null) };
    created(bed.ask(&plugin(FILE), ProviderOperation::Create(named)).await);
    let tags = json!({"role": "db", "rollbook.group": "web", "rollbook.key": "k"});
    assert_eq!(
        file.calls()[1]["params"]["Spec"],
        json!({"Properties": {"new": 1}, "Tags": tags, "Init": "", "LogicalID": "a", "Attachments": null})
    );
}

async fn a_prepare_without_an_answer_has_failed_and_provisions_nothing() {
    let bed = Bed::new();
    let file = Server::replaying(FILE).on_socket(&bed, FILE);
    Server::answering(VANILLA, |_| Reply::HangUp).on_socket(&bed, VANILLA);
    assert_failed(
        &bed.ask(&plugin(FILE), ProviderOperation::Create(recorded_creation())).await,
        "Flavor.Prepare",
    );
    assert!(file.calls().is_empty());
}

async fn a_change_without_a_clear_answer_is_unknown() {
    let replies: [fn() -> Reply; 5] = [
        || Reply::HangUp,
        || Reply::Silence,
        || Reply::Http(504, String::new()),
        || recorded_reply("malformed body"),
        || Reply::result(json!({"ID": null})),
    ];
    for reply in replies {
        let bed = Bed::new();
        let server = Server::answering(FILE, move |_| reply()).on_socket(&bed, FILE);
        let mut request = within("1h", operation(&plugin(FILE), provision()));
        request.env.insert("INFRAKIT_CLIENT_TIMEOUT".into(), "2s".into());
        assert_unknown(&bed.send(request).await, false);
        assert_eq!(server.calls().len(), 1);
    }
}

async fn a_change_that_is_stopped_under_way_is_unknown() {
    let bed = Bed::new();
    let server = Server::answering(FILE, |_| Reply::Silence).on_socket(&bed, FILE);
    let (effect, stop) = (bed.effect(bed.work(operation(&plugin(FILE), provision()))), bed.stop.clone());
    let host = host_in(bed.folder.path());
    let change = tokio::spawn(async move { host.perform("t", effect, stop).await });
    until(|| !server.calls().is_empty()).await;
    bed.stop.cancel();
    assert_unknown(&change.await.unwrap(), true);
    assert_eq!(bed.ask(&plugin(FILE), provision()).await, Outcome::NotStarted);
}

async fn a_listing_is_whole_and_masked_or_a_failure() {
    let list = async |result: Value| {
        let bed = Bed::with_secret("hunter2");
        Server::answering(FILE, move |_| Reply::result(result.clone())).on_socket(&bed, FILE);
        bed.ask(&plugin(FILE), ore()).await
    };
    let many: Vec<_> =
        (0..10_000).map(|id| json!({"ID": format!("i-{id}"), "Tags": {"pin": "hunter2"}})).collect();
    let members = listed(list(json!({"Descriptions": many})).await);
    assert_eq!((members.len(), members[9_999].tag("pin")), (10_000, Some("***")));
    assert_eq!(listed(list(json!({"Descriptions": null})).await), []);
    assert_failed(&list(json!({})).await, "no `Descriptions`");
    assert_failed(&list(json!({"Descriptions": [{"ID": "a"}, {}]})).await, "no `ID`");
    assert_failed(&list(json!({"Descriptions": [{"ID": "a"}, {"ID": "a"}]})).await, "twice");
}
