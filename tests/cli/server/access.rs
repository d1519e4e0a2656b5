//! Tokens, roles, TLS, and requests from other sites.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;
use crate::harness::*;

#[test]
fn every_route_refuses_a_missing_token_and_too_weak_a_role() {
    let bed = Bed::new();
    bed.write("tokens", TOKENS);
    bed.write("books/nap.yaml", NAP);
    let server = bed.serve("--tokens tokens --runbooks books");
    let (api, roles) = (server.api(), ["read", "run", "operate", "submit"]);
    // The run is the `run` token's own, and the requests that take a definition name a runbook.
    let runbook = json!({"runbook": "nap", "id": "r"});
    api.bearing(&token("run")).post("runs", &runbook).is(201);
    bed.await_state("r", "succeeded");
    let weakest_roles = [
        (
            "read",
            "GET /metrics, GET me, GET openapi.json, GET runbooks, GET runs, GET runs/r, GET members, GET budgets",
        ),
        (
            "read",
            "GET runs/r/history, GET runs/r/events, GET runs/r/progress, GET runs/r/logs, GET runs/r/graph",
        ),
        ("read", "GET freezes, GET runs/r/rollback, POST validate, POST graph"),
        ("run", "POST runs, POST plan"),
        (
            "run",
            "POST runs/r/pause, POST runs/r/resume, POST runs/r/cancel, POST runs/r/rollback, POST runs/r/retry",
        ),
        ("operate", "POST runs/r/release, POST runs/r/approve, POST runs/r/reject, POST runs/r/skip"),
        ("operate", "POST permits, POST permits/release, POST runs/r/command, POST freeze"),
        ("submit", "POST destroy, POST runs/r/rerun, POST unfreeze"),
    ];
    let mut unchecked = std::collections::BTreeMap::from_iter(
        weakest_roles.iter().flat_map(|(role, routes)| routes.split(", ").map(move |route| (route, *role))),
    );
    assert_eq!(api.bearing("").get("/healthz").is(200)["status"], "ok");
    let document = api.bearing(&token("read")).get("openapi.json").is(200);
    for (path, methods) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/healthz")
    {
        for (method, operation) in methods.as_object().unwrap() {
            let (method, path) = (method.to_uppercase(), path.replace("{run}", "r").replace("/api/v1/", ""));
            let body = if ["runs", "plan"].contains(&&*path) && method == "POST" {
                runbook.to_string()
            } else {
                String::new()
            };
            let call = |token: &str| api.bearing(token).call(&method, &path, &body).unwrap();
            let needed =
                unchecked.remove(&*format!("{method} {path}")).unwrap_or_else(|| panic!("{method} {path}"));
            assert_eq!(operation["x-role"], needed, "{method} {path}");
            for wrong in ["", "submit-0123456789abcde", "submit-0123456789abcdeff"] {
                call(wrong).is(401);
            }
            for (rank, role) in roles.iter().enumerate() {
                let (status, is_too_weak) = (call(&token(role)).status, !roles[..=rank].contains(&needed));
                assert_eq!(status == 403, is_too_weak, "{method} {path} as {role} gave {status}");
                assert!(status != 401 && status < 500, "{method} {path} as {role} gave {status}");
            }
        }
    }
    assert!(unchecked.is_empty(), "{unchecked:?}");
    let operator = api.bearing(&token("operate"));
    operator.post("runs", &proposal("other", NAP)).is(403);
    operator.post("plan", &proposal("other", NAP)).is(403);
    operator.post("runs/r/resume", &json!({"folder": "output"})).is(403);
    operator.post("permits", &json!({"members": ["a"], "break_freeze": true, "reason": "because"})).is(403);
    api.bearing(&token("read")).post("validate", &runbook).is(403);
}

#[test]
fn the_name_of_a_token_goes_into_the_history() {
    let bed = Bed::with(GATED);
    bed.write("tokens", TOKENS);
    let server = bed.serve("--tokens tokens");
    bed.exits(2, &server.remote("list")).says("ROLLBOOK_TOKEN");
    bed.set_env("ROLLBOOK_TOKEN", &token("submit"));
    bed.exits(3, &server.remote("run job.yaml --reason release"));
    bed.set_env("ROLLBOOK_TOKEN", &token("read"));
    bed.exits(2, &server.remote("approve job")).says("viewer has the role read, and this needs operate");
    bed.write("mine", &format!("{}\n", token("operate")));
    bed.ok(&server.remote("approve job --reason fine --token-file mine"));

    bed.ok(&server.remote("history job")).says("(by ci: release)").says("(by oncall: fine)");
    assert_eq!(
        server.api().bearing(&token("operate")).get("me").is(200),
        json!({"name": "oncall", "role": "operate"})
    );
}

#[test]
fn the_generated_token_is_private_and_outlasts_a_restart() {
    let bed = Bed::new();
    let mut server = bed.serve("");
    let api = server.api();
    assert_eq!(bed.path("store/token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    server.restart();
    assert_eq!(api.get("me").is(200)["role"], "submit");
    assert!(api.bearing("").get("runs").head.to_lowercase().contains("www-authenticate: bearer"));
}

#[test]
fn the_generated_token_goes_only_to_an_address_on_which_its_server_listens() {
    let bed = Bed::new();
    let mut server = bed.serve("");
    bed.exits(0, &server.remote("list"));
    bed.exits(0, &server.remote("list").replace("127.0.0.1", "localhost"));

    let is_not_contacted = |address: &str| {
        let stranger = std::net::TcpListener::bind(address).unwrap();
        stranger.set_nonblocking(true).unwrap();
        bed.exits(4, &format!("list --server http://{}", stranger.local_addr().unwrap()))
            .says("--token-file");
        assert_eq!(stranger.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    };
    is_not_contacted("127.0.0.1:0");
    // Another program takes the port of a server that has died.
    server.kill();
    is_not_contacted(server.url.trim_start_matches("http://"));
}

#[test]
fn a_definition_cannot_have_the_server_read_a_file() {
    let bed = Bed::new();
    bed.write("private.csv", "id\nhunter2");
    let server = bed.serve("");
    for path in ["private.csv".into(), bed.path("private.csv").display().to_string()] {
        let body =
            proposal("r", &format!("kind: rolling-update\nmembers: {{file: {path}}}\neach: [{{run: act}}]"));
        for route in ["validate", "graph", "plan", "runs"] {
            let problem = server.api().post(route, &body).is(422);
            assert!(text(&problem["detail"]).contains("not among the request's"), "{problem}");
        }
    }
    let mut body = proposal("r", NAP);
    body["folder"] = json!("nowhere");
    server.api().post("validate", &body).is(200);
}

#[test]
fn foreign_hosts_and_other_sites_are_refused_even_with_a_token() {
    let bed = Bed::new();
    let server = bed.serve("--allow-host rollbook.example");
    let api = server.api();
    for (header, value, status) in [
        ("Host", "evil.example", 403),
        ("Host", "localhost.evil.example:80", 403),
        ("Host", "localhost@evil.example", 400),
        ("Host", "localhost:1", 201),
        ("Host", "[::1]:1", 201),
        ("Host", "Rollbook.Example", 201),
        ("Origin", "https://evil.example", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Origin", &server.url, 201),
        ("Origin", "https://rollbook.example", 201),
        ("Sec-Fetch-Site", "cross-site", 403),
        ("Sec-Fetch-Site", "same-site", 403),
        ("Sec-Fetch-Site", "same-origin", 201),
    ] {
        let answer = api.with(header, value).post("runs", &json!({"file": "n", "files": {"n": NAP}}));
        assert_eq!(answer.status, status, "{header}: {value}");
        assert!(!answer.head.to_lowercase().contains("access-control"));
    }
    assert_eq!(bed.json("list").as_array().unwrap().len(), 6);
    let link = api.with("Sec-Fetch-Site", "cross-site").with("Sec-Fetch-Dest", "document");
    link.get("/healthz").is(200);
    link.get("runs").is(403);
}

#[test]
#[ignore = "needs openssl"]
fn over_tls_a_client_trusts_only_the_certificate_that_it_is_given() {
    let bed = Bed::with(NAP);
    for name in ["ours", "other"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        Process::start(&bed, bed.program("openssl", &arguments)).exits(0);
    }
    bed.exits(2, "serve --listen 127.0.0.1:0 --tls-cert ours.pem --tls-key other.key").says("other.key");
    let server = bed.serve("--tls-cert ours.pem --tls-key ours.key");
    assert!(server.url.starts_with("https://"));
    bed.ok(&server.remote("run job.yaml --ca-cert ours.pem")).says("succeeded");
    bed.exits(4, &server.remote("list --ca-cert other.pem")).says("certificate");
    bed.exits(4, &server.remote("list"));
    bed.exits(4, &format!("list --server http://{}", server.address));
}

#[test]
fn listening_beyond_loopback_needs_tls_or_a_proxy() {
    // The address is reserved for documentation, so with the flag the server fails to bind it, and never listens.
    let bed = Bed::new();
    bed.exits(2, "serve --listen 192.0.2.1:7655").says("unencrypted").says("--behind-proxy");
    bed.exits(2, "serve --listen 192.0.2.1:7655 --behind-proxy").says("cannot listen");
}
