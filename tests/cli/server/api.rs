//! The routes, as a program uses them.

use serde_json::{Value, json};

use super::*;
use crate::harness::*;

#[test]
fn a_submission_is_idempotent_by_its_id_or_its_key() {
    let bed = Bed::new();
    let server = bed.serve("");
    let (api, definition) = (server.api(), "kind: workflow\nsteps: [{run: act $ROLLBOOK_RUN}]");
    assert_eq!(
        api.post("runs", &proposal("r", definition)).is(201),
        json!({"id": "r", "outcome": "created"})
    );
    assert_eq!(api.post("runs", &proposal("r", definition)).is(200)["outcome"], "existing");
    api.post("runs", &proposal("r", NAP)).is(409);
    bed.await_state("r", "succeeded");

    let keyed = api.with("Idempotency-Key", "\"build 7/deploy\"");
    let nameless = |definition| json!({"file": "job.yaml", "files": {"job.yaml": definition}});
    let id = keyed.post("runs", &nameless(definition)).is(201)["id"].clone();
    assert_eq!(keyed.post("runs", &nameless(definition)).is(200)["id"], id);
    keyed.post("runs", &nameless(NAP)).is(409);
    bed.await_state(text(&id), "succeeded");
    bed.saw(&format!("r, {}", text(&id)));
}

#[test]
fn a_submission_can_wait_until_its_run_ends_or_needs_a_person() {
    let bed = Bed::new();
    let server = bed.serve("");
    let patient = server.api().with("Prefer", "respond-async, wait=600");
    let gated = "kind: workflow\nsteps: [{run: act one}, {approve: go on?}, {run: act two}]";
    assert_eq!(patient.post("runs", &proposal("r", gated)).is(201)["state"], "waiting");
    bed.saw("one");
    server.api().post("runs/r/approve", &json!({})).is(200);
    assert_eq!(patient.post("runs", &proposal("r", gated)).is(200)["state"], "succeeded");
    bed.saw("one, two");

    assert_eq!(patient.post("runs", &proposal("nap", NAP)).is(201)["state"], "succeeded");
    let hasty = server.api().with("Prefer", "wait=1").post("runs", &proposal("sleep", SLEEP)).is(201);
    assert!(["pending", "running"].contains(&text(&hasty["state"])), "{hasty}");
}

#[test]
fn a_submission_that_waits_learns_of_its_run_although_the_server_stops() {
    let bed = Bed::new();
    let mut server = bed.serve("");
    let patient = server.api().with("Prefer", "wait=600");
    let waiting = std::thread::spawn(move || patient.post("runs", &proposal("sleep", SLEEP)));
    bed.await_state("sleep", "running");
    server.stop();
    assert_eq!(waiting.join().unwrap().is(201)["id"], "sleep");
}

#[test]
fn a_faulty_request_is_a_problem_that_names_the_place() {
    let bed = Bed::new();
    let server = bed.serve("");
    let api = server.api();
    let fault = api.post("validate", &proposal("r", "kind: workflow\nstep: []")).is(422);
    assert_eq!((text(&fault["file"]), &fault["line"], &fault["column"]), ("job.yaml", &json!(2), &json!(1)));
    assert!(text(&fault["suggestion"]).contains("steps"));

    api.post("runs", &proposal("r", SLEEP)).is(201);
    let mut elsewhere = proposal("s", NAP);
    elsewhere["folder"] = json!("nowhere");
    for (answer, status, words) in [
        (api.post("runs", &elsewhere), 400, "on the server, nowhere"),
        (api.post("runs", &json!({"file": "a", "files": {}, "set": {"n": 1}})), 400, "set.n"),
        (api.post("runs", &proposal("-r", NAP)), 400, "cannot be a run's id"),
        (api.post("destroy", &proposal("s", NAP)), 400, "owns nothing"),
        (api.call("POST", "runs", "kind: workflow").unwrap(), 400, "JSON object"),
        (api.post("runs/r/cancel", &json!({"member": "a"})), 400, "takes no `member`"),
        (api.post("runs/r/approve", &json!({})), 409, "nothing to approve"),
        (api.get("runs?limit=0"), 400, "limit"),
        (api.get("runs?stat=running"), 400, "stat"),
        (api.get("runs/r?at=noon"), 400, "RFC 3339"),
        (api.get("runs/r/logs?step=nip"), 404, "it has nap"),
        (api.get("runs/nobody/events"), 404, "nobody"),
        (api.get("nothing"), 404, "no such route"),
        (api.call("DELETE", "runs/r", "").unwrap(), 405, "method"),
    ] {
        assert!(text(&answer.is(status)["detail"]).contains(words), "no `{words}` in {}", answer.body);
    }
    assert_eq!(column(&api.get("runs").is(200)["runs"], "id"), ["r"]);
}

/// Every item of a paged answer, whose cursor goes in the parameter `cursor`.
fn paged(api: &Api, path: &str, items: &str, cursor: &str) -> Value {
    let (mut all, mut next) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("{path}&{cursor}={next}")).is(200);
        assert!(page[items].as_array().unwrap().len() <= 2);
        all.extend(page[items].as_array().unwrap().clone());
        if page["next"].is_null() {
            return all.into();
        }
        next = page["next"].to_string();
    }
}

#[test]
fn runs_are_filtered_and_paged() {
    let bed = Bed::new();
    let server = bed.serve("");
    let api = server.api();
    for (id, definition) in
        [("a", NAP), ("b", SLEEP), ("c", NAP), ("d", &format!("name: other\n{NAP}")), ("e", GATED)]
    {
        api.post("runs", &proposal(id, definition)).is(201);
    }
    for (id, state) in
        [("a", "succeeded"), ("b", "running"), ("c", "succeeded"), ("d", "succeeded"), ("e", "waiting")]
    {
        bed.await_state(id, state);
    }
    for (filter, ids) in [
        ("state=&kind=workflow", "e d c b a"),
        ("state=succeeded", "d c a"),
        ("state=waiting", "e"),
        ("unfinished=true", "e b"),
        ("name=job&state=succeeded", "c a"),
        ("kind=rolling-update", ""),
    ] {
        let runs = paged(&api, &format!("runs?limit=2&{filter}"), "runs", "before");
        assert_eq!(column(&runs, "id").join(" "), ids, "{filter}");
    }
}

#[test]
fn history_is_filtered_searched_and_paged() {
    let bed = Bed::with(
        "kind: rolling-update\nmembers: [a, b]\neach: [{name: say, run: 'echo \"Hello $MEMBER_ID\"'}]",
    );
    bed.ok("run job.yaml");
    let server = bed.serve("");
    let events =
        |filter: &str| paged(&server.api(), &format!("runs/job/history?limit=2&{filter}"), "events", "after");
    let printed = |flags: &str| Value::from(bed.ok(&format!("history job --json {flags}")).json_lines());
    assert_eq!(events(""), printed(""));
    assert_eq!(events("member=b&step=say"), printed("--member b --step say"));
    let found = events("search=hello+B");
    assert_eq!((column(&found, "type"), column(&found, "member")), (vec!["step_succeeded"], vec!["b"]));
    assert_eq!(
        server.api().get(&format!("runs/job/history?after={}", u64::MAX)).is(200)["events"],
        json!([])
    );
}

#[test]
fn a_stream_resumes_where_it_broke_and_ends_with_its_run() {
    let bed = Bed::new();
    let mut server = bed.serve("");
    let api = server.api();
    api.post("runs", &proposal("r", GATED)).is(201);
    let mut seen: Vec<(u64, Value)> = api.events("runs/r/events").take(4).collect();
    bed.await_state("r", "waiting");
    server.restart();

    let mut resumed = api.with("Last-Event-ID", "4").events("runs/r/events?after=1");
    seen.extend(resumed.next());
    api.post("runs/r/approve", &json!({})).is(200);
    seen.extend(resumed);
    assert!(seen.iter().all(|(id, line)| line["seq"] == *id));
    assert_eq!(
        Vec::from_iter(seen.iter().map(|(_, line)| line.clone())),
        bed.ok("history r --json").json_lines()
    );
    assert_eq!(Vec::from_iter(api.events("runs/r/events?after=2")), seen[2..]);
}

#[test]
fn a_secret_comes_from_the_server_and_is_in_no_answer_and_no_log() {
    let bed = Bed::workflow("secrets: [KEY]\nsteps: [{name: leak, run: 'echo \"$KEY\" | tee got; exit 1'}]");
    bed.write("other.yaml", &format!("secrets: [OTHER]\n{NAP}"));
    bed.set_env("KEY", "hunter2-f00d");
    let mut server = bed.serve("-vv");
    bed.unset_env("KEY");
    bed.set_env("OTHER", "only the client has it");
    bed.exits(2, &server.remote("run other.yaml")).says("the secret OTHER is not set");
    bed.exits(3, &server.remote("run job.yaml")).says("| ***").omits("hunter2");

    assert_eq!(bed.read("got"), "hunter2-f00d\n");
    for path in ["runs", "runs/job", "runs/job/history", "runs/job/logs?step=leak", "runs/job/graph"] {
        assert!(!server.api().get(path).is(200).to_string().contains("hunter2"), "{path}");
    }
    server.stop().omits("hunter2");
}

#[test]
#[ignore = "needs Schemathesis"]
fn generated_requests_get_no_server_error_and_answers_fit_the_document() {
    let bed = Bed::roll("members: [a, b]");
    bed.ok("run job.yaml --id rolled");
    bed.write("tokens", TOKENS);
    bed.write("books/book.yaml", "kind: workflow\nparams: {note: none, nap: {choices: [1ms], default: 1ms}}\nsteps: [{sleep: '{{ params.nap }}'}]");
    let server = bed.serve("--tokens tokens --runbooks books");
    let api = server.api().bearing(&token("submit"));
    api.post("runs", &proposal("gated", "kind: workflow\nsteps: [{name: nap, approve: Go on?}]")).is(201);
    api.post("runs", &proposal("asleep", SLEEP)).is(201);
    api.post("runs", &proposal("ended", NAP)).is(201);
    bed.write("openapi.json", &api.get("openapi.json").is(200).to_string());
    bed.set_env("SCHEMATHESIS_HOOKS", &format!("{CHECKOUT}/tests/beds/schemathesis_hooks.py"));
    bed.set_env("PYTHONDONTWRITEBYTECODE", "1");
    let arguments = format!(
        "run openapi.json --url {} --header 'Authorization: Bearer {}' --max-examples 15 --no-color \
         --phases examples,coverage,fuzzing --generation-database none --suppress-health-check all \
         --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        server.url,
        token("submit")
    );
    let fuzzer = Process::start(&bed, bed.program("schemathesis", &arguments));
    eprintln!("{}", fuzzer.exits_within(std::time::Duration::from_secs(900), 0));
    for name in ["harmless", "book"] {
        assert!(
            api.get(&format!("runs?name={name}")).is(200)["runs"][0].is_object(),
            "no run of {name} got through"
        );
    }
}
