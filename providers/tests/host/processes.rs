//! The `process` provider. Its processes here end when their test's folder is removed.

use std::{collections::BTreeSet, fs, time::Duration};

use futures_util::future::join_all;
use rollbook_engine::Period;
use rollbook_workflows::{
    definition::Command,
    effect::{Creation, ProviderOperation, Request},
    members::Member,
    provider::Backend,
};
use rustix::process::{Pid, getsid};
use serde_json::{Value, json};

use crate::{bed::*, provider::*};

tests![
    a_process_gets_its_variables_and_is_listed_with_its_fields,
    a_listing_has_only_those_with_the_tags,
    one_key_has_one_process_and_each_process_its_own_port,
    a_process_outlives_its_engine_and_holds_nothing_of_it,
    killing_the_engine_at_any_moment_leaves_one_recorded_process_for_each_key,
    a_process_that_died_is_not_listed_and_its_key_starts_again,
    a_record_of_another_boot_or_birth_names_no_process,
    a_damaged_record_fails_the_listing,
    a_program_that_cannot_start_is_a_failure_and_leaves_no_record,
    a_destroy_gives_the_whole_group_its_grace,
    a_destroy_kills_what_outstays_the_grace,
    what_a_dead_process_left_running_is_ended_before_its_key_starts_again,
    only_the_latest_logs_of_dead_processes_are_kept,
];

const IDLE: &str = "await never";

fn process(text: &str) -> Backend {
    Backend::Process { command: Command::Shell(script(text)), grace: Period::seconds(100) }
}

pub fn start(text: &str, key: &str) -> Request {
    operation(&process(text), ProviderOperation::Create(creation(key, json!({}))))
}

fn pid(member: &Member) -> Pid {
    Pid::from_raw(member.text("pid").unwrap().parse().unwrap()).unwrap()
}

async fn all(bed: &Bed) -> Vec<Member> {
    bed.list(&process(IDLE)).await
}

fn files(bed: &Bed, extension: &str) -> usize {
    let paths = fs::read_dir(bed.path("processes")).unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|its| its == extension)).count()
}

async fn a_process_gets_its_variables_and_is_listed_with_its_fields() {
    let bed = Bed::with_secret("hunter2");
    let text = r#"echo out; echo err >&2
        echo "$$ $PORT $MEMBER_ID $SPEC_APP_VERSION $SPEC_LIMITS $SPEC $PARAM_A $TOKEN" > seen; await never"#;
    let spec = json!({"app-version": "v2", "limits": [1]});
    let creation = Creation { logical_id: Some("first".into()), ..creation("abc", spec.clone()) };
    let mut request = operation(&process(text), ProviderOperation::Create(creation.clone()));
    request.env = tags(&[("PARAM_A", "a"), ("MEMBER_ID", "a source's")]);
    assert_eq!(bed.send(request).await, done("web-ba7816"));

    let seen = bed.line("seen").await;
    let [pid, port, rest] = seen.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{seen}") };
    assert_eq!(rest, format!("web-ba7816 v2 [1] {spec} a hunter2"));
    let log = bed.path("processes/web-ba7816.log");
    let fields = json!({
        "address": format!("127.0.0.1:{port}"), "port": port, "pid": pid, "log": log,
        "logical_id": "first", "tags": creation.tags,
    });
    assert_eq!(all(&bed).await, [member("web-ba7816", fields)]);
    // The output reaches the log through the process that masks secrets.
    until(|| fs::read_to_string(&log).unwrap().lines().count() == 2).await;
    assert_eq!(fs::read_to_string(log).unwrap(), "out\nerr\n");
    let record = bed.read("processes/web-ba7816.json");
    assert!(record.contains("first") && !record.contains("hunter2"));
}

async fn a_listing_has_only_those_with_the_tags() {
    let bed = Bed::new();
    assert_eq!(all(&bed).await, []);
    let id = created(bed.send(start(IDLE, "a")).await);
    created(bed.send(start(IDLE, "b")).await);
    let having = async |pairs| listed(bed.ask(&process(IDLE), ProviderOperation::List(tags(pairs))).await);
    assert_eq!(having(&[("rollbook.group", "web")]).await.len(), 2);
    let found = having(&[("rollbook.group", "web"), ("rollbook.key", "a")]).await;
    assert_eq!(found.iter().map(|member| &member.id).collect::<Vec<_>>(), [&id]);
    assert_eq!(having(&[("rollbook.group", "db")]).await, []);
}

async fn one_key_has_one_process_and_each_process_its_own_port() {
    let bed = Bed::new();
    let creates = (0..24).map(|index| bed.send(start(IDLE, &format!("k{}", index % 8))));
    let ids: BTreeSet<_> = join_all(creates).await.into_iter().map(created).collect();
    let members = all(&bed).await;
    let ports: BTreeSet<_> = members.iter().map(|member| member.text("port")).collect();
    assert_eq!((ids.len(), members.len(), ports.len()), (8, 8, 8));
}

async fn a_process_outlives_its_engine_and_holds_nothing_of_it() {
    let bed = Bed::new();
    let text = "{ echo leak >&7; } 2>/dev/null || true; await go; echo alive > after; await never";
    let engine = bed.engine_after("exec 7> inherited", "process", 1, "1m", text);
    assert!(engine.outcomes().await[0].starts_with("Done"));
    bed.touch("go");
    bed.line("after").await;
    let pid = pid(&all(&bed).await[0]);
    assert_eq!(getsid(Some(pid)).unwrap(), pid);
    assert_eq!(bed.read("inherited"), "");
}

async fn killing_the_engine_at_any_moment_leaves_one_recorded_process_for_each_key() {
    const KEYS: usize = 4;
    let text = "echo $$ >> started; await never";
    for round in 0..30 {
        let bed = Bed::new();
        let engine = bed.engine("process", KEYS, "1m", text);
        until(|| bed.path("spool").exists()).await;
        tokio::time::sleep(Duration::from_micros(round * round * 40)).await;
        engine.kill().await;
        for outcome in join_all((0..KEYS).map(|key| bed.send(start(text, &format!("t{key}"))))).await {
            created(outcome);
        }
        let recorded: BTreeSet<_> =
            all(&bed).await.iter().map(|one| one.text("pid").unwrap().into_owned()).collect();
        until(|| bed.read("started").lines().count() >= KEYS).await;
        assert_eq!(bed.read("started").lines().map(String::from).collect::<BTreeSet<_>>(), recorded);
        assert_eq!(recorded.len(), KEYS);
    }
}

async fn a_process_that_died_is_not_listed_and_its_key_starts_again() {
    let bed = Bed::new();
    let id = created(bed.send(start(IDLE, "k")).await);
    let first = pid(&all(&bed).await[0]);
    kill(first).await;
    assert_eq!(all(&bed).await, []);
    assert_eq!(bed.send(start(IDLE, "k")).await, done(&id));
    assert_ne!(pid(&all(&bed).await[0]), first);
}

async fn a_record_of_another_boot_or_birth_names_no_process() {
    for (field, value) in [("/boot", json!("earlier")), ("/group/birth", json!(1))] {
        let bed = Bed::new();
        // Without its id in the environment, the process looks like an unrelated one with the same pid.
        let text = r#"exec env -u MEMBER_ID sh -c 'echo $$ > pid; while [ -d "$PWD" ]; do sleep 0.02; done'"#;
        let id = created(bed.send(start(text, "k")).await);
        let (stranger, name) = (bed.pid("pid").await, format!("processes/{id}.json"));
        let mut record: Value = serde_json::from_str(&bed.read(&name)).unwrap();
        *record.pointer_mut(field).unwrap() = value;
        fs::write(bed.path(&name), record.to_string()).unwrap();

        assert_eq!(all(&bed).await, []);
        assert_eq!(bed.ask(&process(IDLE), destruction(&id)).await, done(""));
        assert!(runs(stranger) && !bed.path(&name).exists());
    }
}

async fn a_damaged_record_fails_the_listing() {
    let bed = Bed::new();
    let name = format!("processes/{}.json", created(bed.send(start(IDLE, "k")).await));
    fs::write(bed.path(&name), "{").unwrap();
    assert_failed(&bed.ask(&process(IDLE), ProviderOperation::List(tags(&[]))).await, &name);
}

async fn a_program_that_cannot_start_is_a_failure_and_leaves_no_record() {
    let bed = Bed::new();
    let missing =
        Backend::Process { command: Command::Arguments(vec!["./nope".into()]), grace: Period::seconds(1) };
    let create = |spec| ProviderOperation::Create(creation("k", spec));
    assert_failed(&bed.ask(&missing, create(json!({}))).await, "cannot start `./nope`");
    assert_failed(&bed.ask(&process(IDLE), create(json!({"a": "\0"}))).await, "SPEC_A holds a NUL");
    assert_failed(&bed.ask(&process(IDLE), create(json!({"a-b": 1, "a_b": 2}))).await, "both be SPEC_A_B");
    assert_eq!(files(&bed, "json"), 0);
}

async fn a_destroy_gives_the_whole_group_its_grace() {
    let bed = Bed::new();
    let text = "(trap 'echo > told; await go; echo > tidied; exit' TERM; echo > ready; await never) & wait";
    let id = created(bed.send(start(text, "k")).await);
    bed.line("ready").await;
    let backend = process(IDLE);
    let meanwhile = async {
        bed.line("told").await;
        assert_eq!(bed.ask(&backend, destruction("another")).await, done(""));
        bed.touch("go");
    };
    assert_eq!(tokio::join!(bed.ask(&backend, destruction(&id)), meanwhile).0, done(""));
    assert!(bed.path("tidied").exists());
    assert_eq!(files(&bed, "json"), 0);
    assert_eq!(bed.ask(&backend, destruction(&id)).await, done(""));
}

async fn a_destroy_kills_what_outstays_the_grace() {
    let bed = Bed::new();
    let id = created(bed.send(start("trap '' TERM; await never & echo $! > child; wait", "k")).await);
    let (child, leader) = (bed.pid("child").await, pid(&all(&bed).await[0]));
    let hasty = Backend::Process { command: Command::Shell(String::new()), grace: Period::millis(100) };
    assert_eq!(bed.ask(&hasty, destruction(&id)).await, done(""));
    assert!(!runs(child) && !runs(leader));
}

async fn what_a_dead_process_left_running_is_ended_before_its_key_starts_again() {
    let bed = Bed::new();
    created(bed.send(start("await never & echo $! > child; wait", "k")).await);
    let child = bed.pid("child").await;
    kill(pid(&all(&bed).await[0])).await;
    created(bed.send(start(IDLE, "k")).await);
    until(|| !runs(child)).await;
}

async fn only_the_latest_logs_of_dead_processes_are_kept() {
    let bed = Bed::new();
    let mut ids = vec![created(bed.send(start(IDLE, "stays")).await)];
    for key in 0..40 {
        ids.push(created(bed.send(start(IDLE, &key.to_string())).await));
        assert_eq!(bed.ask(&process(IDLE), destruction(&ids[key + 1])).await, done(""));
    }
    assert_eq!(files(&bed, "log"), 33);
    let has_log = |index: usize| bed.path(&format!("processes/{}.log", ids[index])).exists();
    assert_eq!([0, 1, 40].map(has_log), [true, false, true]);
}
