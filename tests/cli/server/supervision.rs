//! A server drives every unfinished run that no other process does.

use std::collections::BTreeSet;

use rollbook_storage::{
    Embedded, RunId, Store,
    internal::{Backend, Commit},
};
use serde_json::{Value, json};

use super::*;
use crate::harness::*;

#[test]
fn it_takes_up_runs_from_before_its_start_and_those_that_others_leave_later() {
    let bed = Bed::workflow("steps: [{run: 'act one $ROLLBOOK_RUN'}, {run: 'act two $ROLLBOOK_RUN'}]");
    bed.ok("submit job.yaml --id early");
    let _server = bed.serve("");
    bed.await_state("early", "succeeded");
    bed.ok("submit job.yaml --id late");
    bed.await_state("late", "succeeded");

    bed.spawn_until("run job.yaml --id killed", "one killed").kill();
    bed.unstall("one killed");
    bed.await_state("killed", "succeeded");
    bed.saw("one early, two early, one late, two late, one killed, two killed");
}

#[test]
fn a_run_that_dozes_keeps_its_driver_and_wakes_for_a_timer_or_a_signal() {
    let bed =
        Bed::workflow("steps: [{sleep: 3s}, {run: act one}, {approve: go on?}, {run: act two}, {sleep: 1d}]");
    let server = bed.serve("");
    bed.ok(&server.remote("submit job.yaml"));
    bed.await_state("job", "waiting");
    assert!(bed.json("status job")["driver"].is_string());
    bed.ok("approve job");
    bed.await_line("two");
    bed.ok("cancel job");
    bed.await_state("job", "cancelled");
    bed.saw("one, two");
    assert!(bed.events("job", "run_resumed").is_empty());
}

#[test]
fn it_carries_out_a_rollback_that_reopens_a_finished_run() {
    let bed = Bed::workflow("steps: [{run: act do, undo: act undo}]");
    bed.ok("run job.yaml");
    let _server = bed.serve("");
    bed.ok("rollback job --yes");
    bed.await_state("job", "rolled-back");
    bed.saw("do, undo");
}

#[test]
fn sigterm_ends_its_leases_and_spares_the_commands_under_way() {
    let bed = Bed::workflow("steps: [{run: act one; act still}, {run: act two}]");
    bed.stall("one");
    let mut server = bed.serve("");
    bed.ok(&server.remote("submit job.yaml"));
    bed.await_line("one");
    let mut stream = server.api().events("runs/job/events");
    stream.next().unwrap();
    server.stop();

    assert_eq!(bed.status("job").state(), "interrupted");
    bed.unstall("one");
    bed.await_line("still");
    server.restart();
    bed.await_state("job", "succeeded");
    bed.saw("one, still, two");
}

#[test]
fn a_run_that_cannot_be_read_is_set_aside_and_the_others_go_on() {
    let bed = Bed::with(NAP);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Embedded::open(&bed.path("store"), "test").await.unwrap();
        let first = Commit { records: vec![vec![200, 1, 2].into()], ..Commit::default() };
        store.create(&RunId("future".into()), "future", first).await.unwrap();
        store.close().await;
    });
    let mut server = bed.serve("");
    server.process().await_words("set aside");
    bed.ok("submit job.yaml");
    bed.await_state("job", "succeeded");
    assert!(text(&server.api().get("runs/future").is(500)["detail"]).contains("upgrade rollbook"));
    bed.exits(4, &server.remote("status future"));
    assert_eq!(server.stop().stderr.matches("set aside").count(), 1);
}

#[test]
fn the_runs_of_a_server_that_stops_go_to_the_others_and_each_answers_for_all() {
    let bed = Bed::new();
    let mut first = bed.serve("");
    let (mut second, third) = (bed.serve(""), bed.serve(""));
    let gated = "kind: workflow\nsteps: [{approve: Go on?}]";
    (0..40).for_each(|number| _ = first.api().post("runs", &proposal(&format!("r{number}"), gated)).is(201));
    first.stop();
    let drivers = || -> BTreeSet<Option<String>> {
        let driver =
            |number| third.api().get(&format!("runs/r{number}")).is(200)["driver"].as_str().map(Into::into);
        (0..40).map(driver).collect()
    };
    until("every run to have a driver", || !drivers().contains(&None));

    for number in 0..20 {
        third.api().post(&format!("runs/r{number}/approve"), &json!({})).is(200);
    }
    second.kill();
    for number in 20..40 {
        third.api().post(&format!("runs/r{number}/approve"), &json!({})).is(200);
    }
    until("every run to end", || third.api().get("runs?unfinished=true").is(200)["runs"] == json!([]));
    assert_eq!(
        third.api().get("runs?state=succeeded&limit=1000").is(200)["runs"].as_array().unwrap().len(),
        40
    );
}

#[test]
fn it_rides_out_a_store_that_does_not_answer() {
    let bed = Bed::with(GATED);
    let holder = bed.spawn("run job.yaml --id held --wait");
    holder.await_words("Go on?");
    let server = bed.serve("");
    // Without its pid the holder cannot be made to hand the store over, as when it is in another container.
    for file in
        std::fs::read_dir(bed.path("store/live")).unwrap().flatten().filter(|file| file.path().is_file())
    {
        std::fs::write(file.path(), "").unwrap();
    }
    holder.signal(Signal::STOP);
    // The holder's threads do not all stop at once, so it may answer one more request.
    until("the server to find the store silent", || server.api().get("/healthz").status == 503);
    server.process().await_words("still trying");
    holder.kill();

    until("the server to be well", || server.api().get("/healthz").status == 200);
    bed.ok(&server.remote("approve held"));
    bed.ok(&server.remote("wait held"));
    bed.saw("before, after");
}

#[test]
fn a_run_that_supersedes_another_gets_the_fleet() {
    let bed = Bed::roll("members: [a, b]");
    let server = bed.serve("");
    bed.stall("patch a");
    bed.ok(&server.remote("submit job.yaml --id old"));
    bed.await_line("patch a");
    bed.ok(&server.remote("submit job.yaml --id new --supersede --set version=3"));
    bed.await_event("old", "run_cancelling");
    bed.unstall("patch a");
    bed.ok(&server.remote("wait new"));
    assert_eq!(bed.status("old").state(), "cancelled");
    assert_eq!(bed.ledger().members("patch"), "a a b");
}

#[test]
fn resume_has_the_server_look_again_for_a_folder_that_was_missing() {
    let bed = Bed::new();
    bed.write("here/job.yaml", "kind: workflow\nsteps: [{run: act one}]");
    bed.ok("submit here/job.yaml");
    std::fs::rename(bed.path("here"), bed.path("away")).unwrap();
    let server = bed.serve("");
    bed.exits(3, &server.remote("wait job")).says("does not run it");
    std::fs::rename(bed.path("away"), bed.path("here")).unwrap();
    bed.ok(&server.remote("resume job"));
    bed.saw("one");
}

#[test]
fn a_run_whose_folder_has_gone_tells_of_that_before_the_server_leaves_it() {
    let (bed, receiver) = (Bed::new(), Web::start(|_, _| Some((200, ""))));
    let notify = format!("notify: {{on: [waits], http: 'http://{}/'}}", receiver.address);
    bed.write("here/job.yaml", &format!("kind: workflow\n{notify}\nsteps: [{{approve: Go?}}, {{run: act}}]"));
    let server = bed.serve("");
    bed.exits(3, &server.remote("run here/job.yaml"));
    std::fs::rename(bed.path("here"), bed.path("away")).unwrap();
    bed.ok(&server.remote("approve job"));
    until("the second notification", || receiver.requests().len() == 2);
    bed.await_status("job", "no driver", |status| !status.is_driven());
    bed.saw("");
}

#[test]
fn its_log_is_json_and_names_the_run_and_the_caller() {
    let bed = Bed::workflow("on_failure: fail\nsteps: [{name: bad, run: 'false'}]");
    let mut server = bed.serve("");
    bed.exits(1, &server.remote("run job.yaml --id r"));
    server.process().await_words("WARN");
    let token = server.token.clone();
    let said = server.stop();
    let log: Vec<Value> =
        said.omits(&token).stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["path"] == "/api/v1/runs" && line["by"] == "admin"), "{said}");
    assert!(
        log.iter().any(|line| line["level"] == "WARN" && line["run"] == "r" && line["step"] == "bad"),
        "{said}"
    );
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let bed = Bed::new();
    let server = bed.serve("");
    bed.exits(2, &format!("serve --listen {}", server.address)).says("cannot listen on");
    bed.exits(2, &server.remote("serve")).says("no --server");
    let serve = |flags: &str| bed.exits(2, &format!("serve --listen 127.0.0.1:0 {flags}"));
    serve("--tokens missing").says("cannot read the tokens in missing");
    for (line, complaint) in [
        ("ci hunter2-hunter2-hunter2 submit", "the role must be"),
        ("ci submit hunter2", "16 ASCII characters"),
        ("hunter2", "NAME ROLE TOKEN"),
    ] {
        bed.write("tokens", &format!("# Ours.\n{line}"));
        serve("--tokens tokens").says("tokens:2:").says(complaint).omits("hunter2");
    }
    serve("--tls-cert tokens --tls-key tokens").says("--tls-cert tokens cannot be used");
}

#[test]
fn a_server_that_is_told_to_stop_waits_for_the_requests_under_way_and_sends_no_more() {
    let (answer, answered) = std::sync::mpsc::channel::<()>();
    let web = Web::start(move |_, _| answered.recv().err().map(|_| (200, "")));
    let step = |path| format!("{{http: {{method: POST, url: 'http://{}/{path}'}}}}", web.address);
    let bed = Bed::workflow(&format!("steps: [{}, {}]", step("one"), step("two")));
    let server = bed.serve("");
    bed.ok(&server.remote("submit job.yaml"));
    until("the first request", || !web.requests().is_empty());
    server.process().signal(Signal::TERM);
    server.process().await_words("waiting for requests under way");
    drop(answer);
    bed.await_state("job", "interrupted");
    web.saw("POST /one");
    bed.ok("resume job");
    web.saw("POST /one, POST /two");
}

#[test]
fn a_run_whose_folder_the_server_lacks_is_left_to_a_retried_job() {
    let bed = Bed::new();
    bed.write("first/job.yaml", GATED);
    bed.exits(3, "run first/job.yaml --id r");
    std::fs::rename(bed.path("first"), bed.path("second")).unwrap();
    let before = bed.status("r")["seq"].clone();
    let server = bed.serve("");
    server.process().await_words("the run is left to a process that has it");
    let status = bed.await_status("r", "the server to let go", |status| !status.is_driven());
    assert_eq!(status["seq"], before);
    bed.ok(&server.remote("approve r"));
    bed.exits(3, &server.remote("wait r")).says("so a server there does not run it");
    bed.ok("run second/job.yaml --id r");
    bed.saw("before, after");
}

#[test]
fn a_server_lets_go_of_a_run_whose_folder_has_gone_and_takes_it_again_once_that_is_back() {
    let bed = Bed::new();
    bed.write("ci/job.yaml", GATED);
    let server = bed.serve("");
    bed.exits(3, &server.remote("run ci/job.yaml --id r"));
    std::fs::rename(bed.path("ci"), bed.path("away")).unwrap();
    bed.ok("approve r");
    bed.await_status("r", "the server to let go", |status| !status.is_driven()).waits_for("is missing");
    std::fs::rename(bed.path("away"), bed.path("ci")).unwrap();
    bed.await_state("r", "succeeded");
    bed.saw("before, after");
}
