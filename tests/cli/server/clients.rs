//! Many clients, and clients that are slow or send too much.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use serde_json::json;

use super::*;
use crate::harness::*;

#[test]
fn each_acknowledged_run_of_200_clients_exists_once_and_finishes_through_kills() {
    const CLIENTS: usize = 200;
    const EACH: usize = 4;
    let bed = Bed::new();
    let mut server = bed.serve("");
    let (api, acknowledged, unanswered) = (server.api(), AtomicUsize::new(0), AtomicUsize::new(0));
    let definition = "kind: workflow\nsteps: [{run: 'echo $ROLLBOOK_RUN >> ledger'}, {sleep: 100ms}]";
    let body = json!({"file": "job.yaml", "files": {"job.yaml": definition}}).to_string();
    let client = |number: usize| {
        for key in (0..EACH).map(|turn| format!("c{number}-{turn}")) {
            // One client may be hit by every kill, so only a time in which none gets through is a hang.
            let mut is_stored = false;
            while !is_stored {
                let before = acknowledged.load(Ordering::Relaxed);
                until("an acknowledgement", || {
                    let answer = api.with("Idempotency-Key", &key).call("POST", "runs", &body);
                    let answer = answer.inspect_err(|_| _ = unanswered.fetch_add(1, Ordering::Relaxed));
                    is_stored =
                        answer.inspect(|answer| assert!(answer.status < 300, "{}", answer.body)).is_ok();
                    is_stored || acknowledged.load(Ordering::Relaxed) > before
                });
            }
            acknowledged.fetch_add(1, Ordering::Relaxed);
        }
    };
    thread::scope(|scope| {
        (0..CLIENTS).for_each(|number| _ = scope.spawn(move || client(number)));
        for part in 1..=5 {
            until("more runs", || acknowledged.load(Ordering::Relaxed) >= part * CLIENTS * EACH / 7);
            server.restart();
        }
    });
    assert!(unanswered.into_inner() > 0, "no kill hit a client");
    until("every run to end", || api.get("runs?unfinished=true&limit=1").is(200)["runs"] == json!([]));

    let mut keys = Vec::from_iter((0..CLIENTS * EACH).map(|run| format!("c{}-{}", run / EACH, run % EACH)));
    let runs = bed.json(&server.remote("list --all"));
    let (mut listed, mut ran) = (column(&runs, "id"), bed.ledger().to_vec());
    keys.sort();
    listed.sort();
    ran.sort();
    assert_eq!(listed, keys);
    assert_eq!(ran, keys);
    assert!(column(&runs, "state").iter().all(|state| *state == "succeeded"));
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up_and_is_cut_off() {
    let bed = Bed::new();
    let loud = ["{run: 'printf %250000s | tee /dev/stderr'}"; 24].join(", ");
    let definition = format!("kind: workflow\nsteps: [{{approve: Go on?}}, {loud}]");
    let mut server = bed.serve("--client-timeout 1h");
    let api = server.api();
    api.post("runs", &proposal("r", &definition)).is(201);
    let stuck = api.send("GET", "runs/r/events", "").unwrap();
    let reading = api.events("runs/r/events");
    bed.await_state("r", "waiting");
    api.post("runs/r/approve", &json!({})).is(200);
    assert_eq!(reading.last().unwrap().1["type"], "run_succeeded");
    api.post("runs", &proposal("s", NAP)).is(201);
    bed.await_state("s", "succeeded");
    server.stop();
    assert!(!rest_of(stuck).contains("run_succeeded"), "the stream was not held up at all");

    let server = bed.serve("--client-timeout 1s -v");
    let stuck = server.api().send("GET", "runs/r/events", "").unwrap();
    server.process().await_words("a connection ended");
    assert!(!rest_of(stuck).contains("run_succeeded"));
}

/// All that comes until the server ends the connection.
fn rest_of(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn headers_and_bodies_that_never_end_are_cut_off() {
    let bed = Bed::new();
    let server = bed.serve("--client-timeout 1s");
    let mut headless = TcpStream::connect(server.address).unwrap();
    headless.write_all(b"GET /healthz HTTP/1.1\r\nHost: local").unwrap();
    server.api().with("Content-Length", "100").call("POST", "runs", "{").unwrap().is(408);
    assert!(!rest_of(headless).contains("200"));
}

#[test]
fn a_body_or_a_header_that_is_too_long_is_refused() {
    let bed = Bed::new();
    let server = bed.serve("");
    server.api().with("Content-Length", "34000000").call("POST", "runs", "{").unwrap().is(413);
    let mut chunked = TcpStream::connect(server.address).unwrap();
    let head = "POST /api/v1/runs HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked";
    let (token, size) = (&server.token, (32 << 20) + 1);
    let request = format!("{head}\r\nAuthorization: Bearer {token}\r\n\r\n{size:x}\r\n{}", " ".repeat(size));
    chunked.write_all(request.as_bytes()).unwrap();
    assert!(rest_of(chunked).starts_with("HTTP/1.1 413"));

    let mut answer = [0; 12];
    let mut heady = server.api().with("X-Long", &"x".repeat(70_000)).send("GET", "me", "").unwrap();
    heady.read_exact(&mut answer).unwrap();
    assert!(answer.ends_with(b"431"));
}

#[test]
fn connections_without_a_token_make_room_and_those_with_one_keep_theirs() {
    let bed = Bed::new();
    let server = bed.serve("--max-connections 3 --client-timeout 1h");
    let api = server.api();
    api.post("runs", &proposal("r", GATED)).is(201);
    bed.await_state("r", "waiting");
    let mut stream = api.events("runs/r/events");
    stream.next().unwrap();
    let idle = [(); 2].map(|()| TcpStream::connect(server.address).unwrap());

    api.post("runs/r/approve", &json!({})).is(200);
    assert_eq!(rest_of(idle.into_iter().next().unwrap()), "");
    assert_eq!(stream.last().unwrap().1["type"], "run_succeeded");
}
