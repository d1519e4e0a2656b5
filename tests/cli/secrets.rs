//! Secrets reach commands and servers, and nothing else.

use std::{fs, path::Path};

use crate::harness::*;

const SECRET: &str = "hunter2-f00d-cafe";

fn files_with(words: &str, path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| files_with(words, &entry.unwrap().path())).sum(),
        Err(_) if path.is_file() => String::from_utf8_lossy(&fs::read(path).unwrap()).contains(words).into(),
        Err(_) => 0,
    }
}

#[test]
fn a_secret_is_in_no_file_of_the_store_and_in_no_output() {
    let web = Web::start(|_, _| Some((403, SECRET)));
    let definition = r#"
        secrets: [TOKEN]
        steps:
          - name: leak
            env: {HEADER: "Bearer {{ secrets.TOKEN }}"}
            run: echo "plain $TOKEN"; echo "$HEADER" >&2; echo "$HEADER" > received; act leak
          - name: call
            http: {url: "http://WEB/?token={{ secrets.TOKEN }}", headers: {X-Token: "{{ secrets.TOKEN }}"}}
        "#;
    let bed = Bed::workflow(&definition.replace("WEB", &web.address));
    bed.set_env("TOKEN", SECRET);
    bed.spawn_until("run job.yaml -vvv", "leak").kill();
    bed.unstall("leak");
    bed.await_no_process();
    assert_eq!(files_with(SECRET, &bed.path("store")), 0, "with the result in the spool");
    bed.exits(3, "resume job -vvv");

    assert_eq!(bed.read("received"), format!("Bearer {SECRET}\n"));
    assert_eq!(web.requests()[0].headers["x-token"], SECRET);
    bed.ok("logs job leak").says("plain ***").says("Bearer ***");
    for command in
        ["validate job.yaml", "plan job.yaml", "status job", "history job", "logs job call", "list"]
    {
        bed.ok(command);
        bed.ok(&format!("{command} --json"));
    }
    assert!(files_with("plain ***", &bed.path("store")) > 0, "the store is readable as text");
    assert_eq!((files_with(SECRET, &bed.path("store")), files_with(SECRET, &bed.path("output"))), (0, 0));
}

#[test]
fn a_run_without_its_secret_is_refused_before_it_is_stored() {
    let bed = Bed::workflow("secrets: [TOKEN]\nsteps: [{run: act one}]");
    bed.exits(2, "run job.yaml").says("TOKEN");
    assert_eq!(bed.json("list"), serde_json::json!([]));
}

#[test]
fn a_resume_without_the_secret_waits_and_a_new_value_is_used() {
    let bed = Bed::workflow("secrets: [TOKEN]\nsteps: [{run: act one}, {run: act $TOKEN}]");
    bed.set_env("TOKEN", SECRET);
    bed.spawn_until("run job.yaml", "one").kill();
    bed.unstall("one");
    bed.unset_env("TOKEN");
    bed.exits(3, "resume job").says("TOKEN");
    bed.status("job").waits_for("TOKEN");
    bed.saw("one");
    bed.set_env("TOKEN", "rotated-value");
    bed.ok("resume job");
    bed.saw("one, rotated-value");
}

#[test]
fn a_resume_without_the_secret_finds_the_result_of_a_step_that_needed_it() {
    let bed = Bed::workflow(
        "secrets: [TOKEN]\nsteps: [{run: act one, env: {AUTH: '{{ secrets.TOKEN }}'}}, {run: act two}]",
    );
    bed.set_env("TOKEN", SECRET);
    bed.spawn_until("run job.yaml", "one").kill();
    bed.unstall("one");
    bed.unset_env("TOKEN");
    bed.exits(3, "resume job");
    bed.set_env("TOKEN", SECRET);
    bed.ok("resume job");
    bed.saw("one, two");
}

#[test]
fn what_a_template_makes_of_a_secret_is_masked_too() {
    let (_socket, port) = closed_port();
    let steps = format!(
        r#"steps:
        - {{name: shout, run: echo $LOUD, env: {{LOUD: "{{{{ secrets.TOKEN | upper }}}}"}}}}
        - http: "http://127.0.0.1:{port}/?key={{{{ secrets.TOKEN | urlencode }}}}""#
    );
    let bed = Bed::workflow(&format!("secrets: [TOKEN]\n{steps}"));
    bed.set_env("TOKEN", "p@ss/w=rd+hunter2");
    bed.exits(3, "run job.yaml").says("key=***");
    bed.ok("logs job shout").says("***");
    for form in ["hunter2", "HUNTER2"] {
        assert_eq!((files_with(form, &bed.path("store")), files_with(form, &bed.path("output"))), (0, 0));
    }
}

#[test]
fn one_runs_secret_is_masked_in_the_output_of_another() {
    let bed = Bed::workflow("secrets: [TOKEN]\nsteps: [{run: act one}]");
    bed.write("other.yaml", "kind: workflow\nsteps: [{name: dump, run: env}]");
    bed.set_env("TOKEN", SECRET);
    bed.ok("run job.yaml");
    bed.ok("run other.yaml");
    bed.ok("logs other dump").says("TOKEN=***");
    bed.set_env("TOKEN", "postgres");
    bed.write("other.yaml", "kind: workflow\nsteps: [{name: dump, run: env; echo /var/lib/postgres}]");
    bed.ok("run other.yaml");
    bed.ok("logs other dump").says("/var/lib/postgres").omits("TOKEN=postgres");
    assert_eq!(files_with(SECRET, &bed.path("store")), 0);
}

#[test]
fn a_secret_is_masked_in_the_log_of_a_process() {
    let provider = "{process: {run: 'echo \"started with $TOKEN\"; exec sleep 600'}}";
    let bed = Bed::with(&format!(
        "kind: rolling-update\nsecrets: [TOKEN]\ngroup: {{size: 1, provider: {provider}}}"
    ));
    bed.set_env("TOKEN", SECRET);
    bed.ok("run job.yaml");
    until("a masked line in the log", || files_with("started with ***", &bed.path("store/processes")) == 1);
    bed.ok("destroy job.yaml --yes");
    assert_eq!(files_with(SECRET, &bed.path("store")), 0);
    bed.await_no_process();
}
