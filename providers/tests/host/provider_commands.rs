//! The `commands` provider.

use rollbook_workflows::{
    definition::Command,
    effect::{Creation, ProviderOperation, Request},
    kinds::group::Allocation,
    members::Shape,
    provider::{Backend, Tags},
};
use serde_json::{Value, json};

use crate::{bed::*, provider::*};

tests![
    a_create_reads_its_request_and_prints_the_id,
    a_flavor_prepares_what_a_create_reads,
    a_listing_is_read_in_its_shape_and_masked,
    a_listing_that_fails_is_not_empty,
    a_change_that_exits_badly_has_failed_and_one_that_times_out_is_unknown,
    a_create_outlives_its_engine_and_is_not_repeated,
    a_timeout_is_unknown_to_the_next_engine_with_or_without_the_keeper,
    labels_are_refused,
];

/// A provider whose three commands are all this one.
pub fn commands(text: &str) -> Backend {
    let command = Command::Shell(script(text));
    let shape = Shape { id: Some("serial".into()), ..Shape::default() };
    Backend::Commands { list: command.clone(), create: command.clone(), destroy: command, shape }
}

pub fn create_by(text: &str) -> Request {
    operation(&commands(text), ProviderOperation::Create(creation("k", json!({}))))
}

/// What a create command reads.
pub async fn input_of(bed: &Bed, creation: Creation) -> Value {
    assert_eq!(
        bed.ask(&commands("cat > input; echo i-1"), ProviderOperation::Create(creation)).await,
        done("i-1\n")
    );
    serde_json::from_str(&bed.read("input")).unwrap()
}

async fn a_create_reads_its_request_and_prints_the_id() {
    let (bed, plain) = (Bed::new(), creation("k", json!({"image": "v2"})));
    let mut expected = json!({"key": "k", "spec": {"image": "v2"}, "tags": plain.tags});
    assert_eq!(input_of(&bed, plain.clone()).await, expected);

    let member = Some(member("a", json!({"zone": "eu"})));
    expected["logical_id"] = json!("first");
    expected["member"] = json!({"id": "a", "zone": "eu"});
    assert_eq!(
        input_of(&bed, Creation { logical_id: Some("first".into()), member, ..plain }).await,
        expected
    );
}

async fn a_flavor_prepares_what_a_create_reads() {
    let vanilla =
        flavor("vanilla", json!({"Init": ["a", "b"], "Tags": {"role": "db", "rollbook.key": "theirs"}}));
    let flavor = Some((vanilla, "web".into(), Allocation::Size(2)));
    let tags = json!({"role": "db", "rollbook.group": "web", "rollbook.key": "k"});
    assert_eq!(
        input_of(&Bed::new(), Creation { flavor, ..creation("k", json!({"cpu": 2})) }).await,
        json!({"key": "k", "spec": {"cpu": 2}, "tags": tags, "init": "a\nb"})
    );
}

async fn a_listing_is_read_in_its_shape_and_masked() {
    let bed = Bed::with_secret("hunter2");
    let members = bed.list(&commands(r#"echo '[{"serial": "s1", "tags": {"a": "'$TOKEN'"}}]'"#)).await;
    assert_eq!((members.len(), members[0].id.as_str(), members[0].tag("a")), (1, "s1", Some("***")));
}

async fn a_listing_that_fails_is_not_empty() {
    let bed = Bed::new();
    let list = |text| operation(&commands(text), ProviderOperation::List(Tags::new()));
    assert_eq!(bed.send(list("echo '[]'; exit 3")).await, exited(3, printed("[]\n", "")));
    assert_failed(&bed.send(list("echo '[{'")).await, "line");
    assert_failed(&bed.send(within("200ms", list("await never"))).await, "timed out");
}

async fn a_change_that_exits_badly_has_failed_and_one_that_times_out_is_unknown() {
    let bed = Bed::new();
    let mut destroy = operation(&commands("echo $MEMBER_ID >&2; exit 4"), destruction("a"));
    destroy.env.insert("MEMBER_ID".into(), "a".into());
    assert_eq!(bed.send(destroy).await, exited(4, printed("", "a\n")));
    for slow in [create_by("await never"), operation(&commands("await never"), destruction("a"))] {
        assert_unknown(&bed.send(within("200ms", slow)).await, false);
    }
}

async fn a_create_outlives_its_engine_and_is_not_repeated() {
    let bed = Bed::new();
    let engine = bed.engine("create", 1, "1m", "echo once >> runs; await go; echo i-1");
    bed.line("runs").await;
    engine.kill().await;
    bed.touch("go");
    assert_eq!(bed.inherit("t0").await, done("i-1\n"));
    assert_eq!(bed.read("runs"), "once\n");
}

async fn a_timeout_is_unknown_to_the_next_engine_with_or_without_the_keeper() {
    for keeper_dies in [false, true] {
        let bed = Bed::new();
        let engine = bed.engine("create", 1, "2s", "echo $PPID > keeper; await never");
        let keeper = bed.pid("keeper").await;
        engine.kill().await;
        if keeper_dies {
            kill(keeper).await;
        }
        assert_unknown(&bed.inherit("t0").await, false);
    }
}

async fn labels_are_refused() {
    let label = ProviderOperation::Label { id: "a".into(), tags: tags(&[("x", "y")]) };
    assert_failed(&Bed::new().ask(&commands("true"), label).await, "cannot change the tags of `a`");
}
