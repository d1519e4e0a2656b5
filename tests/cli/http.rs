//! Requests, as a server sees them.

use std::sync::mpsc;

use crate::harness::*;

/// A workflow in which `WEB` stands for the server's address.
fn workflow(web: &Web, fields: &str) -> Bed {
    Bed::workflow(&fields.replace("WEB", &web.address))
}

fn keys(web: &Web) -> Vec<String> {
    web.requests().iter().map(|request| request.headers["idempotency-key"].clone()).collect()
}

#[test]
fn a_request_is_sent_as_written_and_its_answer_is_output() {
    let web = Web::start(|_, _| Some((409, r#"{"id": "d-7"}"#)));
    let bed = workflow(
        &web,
        r#"
        params: {version: 1.20}
        steps:
          - name: deploy
            http:
              method: POST
              url: http://WEB/deploys/{{ params.version }}
              headers: {X-Team: ops}
              body: {version: 1.20, replicas: 3}
              expect: [201, 409]
          - {run: act "$ID", env: {ID: "{{ steps.deploy.json.id }}"}}
        "#,
    );
    bed.ok("run job.yaml");
    web.saw("POST /deploys/1.20");
    let request = &web.requests()[0];
    assert_eq!(request.body, r#"{"version":"1.20","replicas":3}"#);
    assert_eq!((&*request.headers["x-team"], &*request.headers["content-type"]), ("ops", "application/json"));
    assert!(!keys(&web)[0].is_empty());
    bed.saw("d-7");
}

#[test]
fn an_unexpected_status_is_a_failure_that_retry_covers() {
    let web = Web::start(|_, _| Some((503, "come back later")));
    let bed = workflow(&web, "steps: [{http: 'http://WEB/x', retry: {attempts: 2, backoff: 10ms}}]");
    bed.exits(3, "run job.yaml").says("503").says("come back later");
    web.saw("GET /x, GET /x");
}

#[test]
fn a_request_with_no_answer_asks_and_is_sent_again_under_the_same_key() {
    let web = Web::start(|_, before| (before > 0).then_some((200, "")));
    let bed = workflow(&web, "steps: [{http: {method: POST, url: 'http://WEB/pay'}}]");
    bed.exits(3, "run job.yaml");
    bed.status("job").waits_for("unknown");
    web.saw("POST /pay");
    bed.ok("retry job");
    bed.ok("resume job");
    assert_eq!(keys(&web)[0], keys(&web)[1]);
}

#[test]
fn a_request_in_flight_at_a_kill_is_repeated_under_the_same_key() {
    let (answer, answers) = mpsc::channel::<()>();
    let web = Web::start(move |_, _| answers.recv().is_err().then_some((200, "")));
    let bed = workflow(&web, "steps: [{http: {method: POST, url: 'http://WEB/pay'}, on_unknown: repeat}]");
    let engine = bed.spawn("run job.yaml");
    until("the request", || web.requests().len() == 1);
    engine.kill();
    drop(answer);
    bed.ok("resume job");
    web.saw("POST /pay, POST /pay");
    assert_eq!(keys(&web)[0], keys(&web)[1]);
}

#[test]
fn three_repeats_with_no_answer_end_in_a_question() {
    let web = Web::start(|_, _| None);
    let bed = workflow(
        &web,
        "steps: [{http: {method: PUT, url: 'http://WEB/x'}, on_unknown: repeat, retry: {attempts: 2, backoff: 10ms}}]",
    );
    bed.exits(3, "run job.yaml");
    web.saw("PUT /x, PUT /x, PUT /x, PUT /x");
}

#[test]
fn an_http_probe_reads_404_as_not_done_and_200_as_done() {
    let web =
        Web::start(|line, before| (line == "GET /x").then_some((if before == 0 { 404 } else { 200 }, "")));
    let bed = workflow(
        &web,
        "steps: [{http: {method: PUT, url: 'http://WEB/x'}, on_unknown: {probe: {http: 'http://WEB/x'}}}]",
    );
    bed.ok("run job.yaml");
    web.saw("PUT /x, GET /x, PUT /x, GET /x");
}

#[test]
fn a_release_reads_the_answer_to_its_step_and_has_its_own_key() {
    let web = Web::start(|_, _| Some((200, r#"{"id": 12}"#)));
    let bed = workflow(
        &web,
        "
        steps:
          - name: mute
            http: {method: POST, url: 'http://WEB/silences'}
            release: {http: {method: DELETE, url: 'http://WEB/silences/{{ steps.mute.json.id }}'}}
          - check: {tcp: 'WEB'}
        ",
    );
    bed.ok("run job.yaml");
    web.saw("POST /silences, DELETE /silences/12");
    assert_ne!(keys(&web)[0], keys(&web)[1]);
}

#[test]
fn a_refused_connection_is_a_plain_failure() {
    let (_socket, port) = closed_port();
    let request = format!("http: {{method: POST, url: 'http://127.0.0.1:{port}/'}}");
    for action in [request, format!("check: {{tcp: '127.0.0.1:{port}', interval: 50ms, timeout: 1s}}")] {
        let bed = Bed::workflow(&format!("on_failure: fail\nsteps: [{{{action}}}]"));
        bed.exits(1, "run job.yaml").says("refused");
    }
}

#[test]
fn members_and_their_health_come_over_http() {
    let web = Web::start(|line, before| match (line, before) {
        ("GET /members", _) => Some((200, r#"{"items": [{"name": "a"}]}"#)),
        (_, 1 | 2) => Some((503, "")),
        _ => Some((200, "")),
    });
    let definition = "
        kind: rolling-update
        members: {http: 'http://WEB/members'}
        each: [{run: act patch}]
        health: {http: 'http://WEB/{{ member.id }}/healthz', count: 2, interval: 10ms}
        ";
    let bed = Bed::with(&definition.replace("WEB", &web.address));
    bed.ok("run job.yaml");
    bed.saw("patch a");
    assert!(web.requests().iter().filter(|request| request.line == "GET /a/healthz").count() >= 5);
}

#[test]
fn a_request_goes_through_the_proxy_of_the_environment_unless_it_is_for_loopback() {
    let (proxy, web) = (Web::start(|_, _| Some((200, ""))), Web::start(|_, _| Some((200, ""))));
    let steps = "steps: [{http: {url: 'http://api.invalid/a?b=1'}}, {http: {url: 'http://WEB/local'}}]";
    let bed = workflow(&web, steps);
    bed.set_env("HTTP_PROXY", &format!("http://ops:secret@{}", proxy.address));
    bed.ok("run job.yaml");
    proxy.saw("GET http://api.invalid/a?b=1");
    web.saw("GET /local");
    let headers = &proxy.requests()[0].headers;
    assert_eq!(
        (&*headers["host"], &*headers["proxy-authorization"]),
        ("api.invalid", "Basic b3BzOnNlY3JldA==")
    );
    assert!(!web.requests()[0].headers.contains_key("proxy-authorization"));
}

#[test]
fn a_change_whose_tunnel_the_proxy_refuses_was_never_sent() {
    let proxy = Web::start(|_, _| Some((403, "")));
    let steps = "on_failure: fail\nsteps: [{http: {method: POST, url: 'https://api.invalid/a', headers: {X-Key: k}}}]";
    let bed = Bed::workflow(steps);
    bed.set_env("HTTPS_PROXY", &format!("http://{}", proxy.address));
    bed.exits(1, "run job.yaml");
    proxy.saw("CONNECT api.invalid:443");
    let headers = &proxy.requests()[0].headers;
    assert!(!headers.contains_key("x-key") && headers["user-agent"].starts_with("rollbook/"));
}
