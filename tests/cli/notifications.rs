//! `notify`, judged by what its receivers get.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use crate::harness::*;

fn heard(web: &Web) -> Vec<Value> {
    web.requests().iter().map(|request| serde_json::from_str(&request.body).unwrap()).collect()
}

fn occasions(notices: &[Value]) -> Value {
    notices.iter().map(|notice| json!([notice["state"], notice["on"]])).collect()
}

#[test]
fn a_receiver_hears_once_of_each_question_each_failure_and_each_end() {
    let web = Web::start(|_, _| Some((200, "")));
    let steps = "steps: [{approve: Ready?}, {run: act deploy, undo: act revert}]";
    let bed = Bed::workflow(&format!("notify: http://{}/hook\n{steps}", web.address));
    bed.spoil("deploy");
    bed.exits(3, "run job.yaml --id r1");
    bed.exits(3, "resume r1");
    let asked = heard(&web);
    assert_eq!(occasions(&asked), json!([["waiting", ["waits"]]]));
    assert!(text(&asked[0]["text"]).contains("Ready?") && asked[0]["id"] == "r1");
    assert_eq!(web.requests()[0].line, "POST /hook");

    bed.follow_fix(&asked[0]["waits"][0]);
    bed.exits(3, "resume r1");
    bed.mend("deploy");
    bed.ok("retry r1");
    bed.ok("resume r1");
    bed.ok("rollback r1 --yes");
    bed.exits(1, "resume r1");
    let expected =
        json!([["waiting", ["waits", "fails"]], ["succeeded", ["ends"]], ["rolled-back", ["ends"]]]);
    assert_eq!(occasions(&heard(&web)[1..]), expected);
}

#[test]
fn a_question_is_told_while_other_steps_go_on() {
    let web = Web::start(|_, _| Some((200, "")));
    let steps = "steps: {gate: {approve: Ready?}, long: {run: act long}}";
    let bed = Bed::workflow(&format!("notify: http://{}\n{steps}", web.address));
    let engine = bed.spawn_until("run job.yaml", "long");
    until("the notification", || !web.requests().is_empty());
    bed.unstall("long");
    engine.exits(3);
    assert_eq!(web.requests().len(), 1);
}

#[test]
fn a_command_hears_only_what_it_asked_for_and_a_kill_neither_loses_nor_repeats_it() {
    let bed = Bed::workflow(
        r#"
        on_failure: fail
        notify:
          - {run: 'cat > heard; act page "$ROLLBOOK_STATE"', on: fails}
          - {run: act never, on: [waits]}
        steps: [{run: act deploy}]
        "#,
    );
    bed.spoil("deploy");
    bed.spawn_until("run job.yaml", "page failed").kill();
    assert_eq!(bed.status("job").state(), "failed");
    bed.unstall("page failed");
    bed.exits(1, "resume --all");
    bed.saw("deploy, page failed");
    let notice: Value = serde_json::from_str(&bed.read("heard")).unwrap();
    assert_eq!(notice["on"], json!(["fails", "ends"]));
    assert!(text(&notice["text"]).contains("deploy is broken"));
    bed.ok("resume --all").says("No run is waiting");
}

#[test]
fn a_receiver_that_is_down_changes_no_exit_code_and_hears_later_under_the_same_key() {
    let is_up = Arc::new(AtomicBool::new(false));
    let web = Web::start({
        let is_up = is_up.clone();
        move |_, _| Some((if is_up.load(Ordering::SeqCst) { 200 } else { 503 }, ""))
    });
    let notify = format!("notify: 'http://{}/{{{{ secrets.HOOK }}}}'", web.address);
    let bed = Bed::workflow(&format!("secrets: [HOOK]\n{notify}\nsteps: [{{run: act deploy}}]"));
    bed.set_env("HOOK", "s3cret-path");
    bed.ok("run job.yaml --wait").says("undelivered").omits("s3cret");
    bed.ok("history job --json").omits("s3cret");
    assert_eq!(bed.status("job").state(), "succeeded");

    is_up.store(true, Ordering::SeqCst);
    bed.ok("resume job");
    bed.ok("resume job");
    bed.saw("deploy");
    assert_eq!(bed.events("job", "notification_delivered").len(), 1);
    let requests = web.requests();
    let key = &requests[0].headers["idempotency-key"];
    assert!(requests.len() >= 4 && requests[0].line == "POST /s3cret-path");
    assert!(requests.iter().all(|it| it.headers["idempotency-key"] == *key && it.body == requests[0].body));
}

#[test]
fn cancel_gives_up_what_is_undelivered() {
    let bed = Bed::workflow("notify: {run: act page}\nsteps: [{run: act deploy}]");
    bed.spoil("page");
    bed.ok("run job.yaml");
    bed.status("job").waits_for("page is broken");
    bed.ok("cancel job");
    bed.clear_ledger();
    bed.ok("resume --all").says("No run is waiting");
    bed.saw("");
    assert_eq!(bed.status("job").state(), "succeeded");
}

#[test]
fn a_sync_that_has_ended_starts_again_though_its_notification_is_undelivered() {
    let bed = Bed::with(&sync(json!({"notify": {"run": "act page"}})));
    bed.spoil("page");
    for source in ["a", "a b"] {
        bed.source(source);
        bed.ok("run job.yaml --once");
        bed.await_records(source);
    }
}

#[test]
fn a_sync_whose_source_fails_says_so_once() {
    let web = Web::start(|_, _| Some((200, "")));
    let bed = Bed::with(&format!(
        "kind: enrollment-sync\nnotify: http://{}\nevery: 50ms\nmembers: {{run: act list}}\n\
         target: {{commands: {{list: 'true', create: 'true', destroy: 'true'}}}}",
        web.address
    ));
    bed.spoil("list");
    let engine = bed.spawn("run job.yaml");
    until("the notification", || !web.requests().is_empty());
    let seen = bed.ledger().count("list");
    until("more looks", || bed.ledger().count("list") > seen + 3);
    engine.kill();
    assert_eq!(occasions(&heard(&web)), json!([["running", ["fails"]]]));
}

#[test]
fn a_receiver_that_could_not_work_is_refused() {
    for (notify, cause) in [
        ("{http: {url: 'http://x', body: hi}}", "the notification is the body"),
        ("{http: {url: 'http://x', method: GET}}", "a GET cannot carry"),
        ("{run: 'true', on: [failed]}", "fails"),
        ("{run: 'true', on: []}", "never be notified"),
        ("{on: ends}", "no receiver"),
        ("./page", "not an HTTP URL"),
    ] {
        let bed = Bed::workflow(&format!("notify: {notify}\nsteps: [{{run: 'true'}}]"));
        bed.exits(2, "validate job.yaml").says(cause).says("job.yaml:2:");
    }
    let bed = Bed::workflow("steps: [{use: {kind: workflow, notify: 'http://x', steps: [{run: 'true'}]}}]");
    bed.exits(2, "validate job.yaml").says("the parent's `notify`");
}

#[test]
fn a_server_that_knows_its_public_url_links_to_the_run_and_tells_an_approver_the_facts() {
    let bed = Bed::workflow(
        r#"
        params: {version: 2}
        notify: {run: 'cat > draft.json; echo "$ROLLBOOK_URL" > url; mv draft.json notice', on: waits}
        steps: [{approve: Go on?}, {name: ship, run: act ship}]
        "#,
    );
    bed.exits(2, "serve --public-url rollbook.example").says("https://HOST");
    let server = bed.serve("--public-url https://rollbook.example/ops/");
    server.api().with("Host", "rollbook.example").get("me").is(200);
    bed.ok(&server.remote("submit job.yaml --id a+b"));
    until("the notification", || bed.path("notice").exists());
    let (notice, link) = (
        bed.read("notice").parse::<serde_json::Value>().unwrap(),
        "https://rollbook.example/ops/#/runs/a%2Bb",
    );
    assert_eq!((text(&notice["url"]), bed.read("url").trim()), (link, link));
    for words in [link, "submitted by: admin", "params: version=2", "next steps: ship (run)"] {
        assert!(text(&notice["text"]).contains(words), "{notice}");
    }
}
