//! Several servers on one database.

use std::{collections::BTreeSet, fs::File};

use serde_json::{Value, json};

use crate::harness::*;

const RUNS: usize = 300;
const STAGES: usize = 5;

/// One server, with a way to the database and a spool of its own.
struct Node<'a> {
    bed: &'a Bed,
    name: &'static str,
    relay: Relay,
    server: Server<'a>,
}

impl<'a> Node<'a> {
    fn start(bed: &'a Bed, database: &Database, name: &'static str, settings: &str) -> Self {
        let relay = Relay::to(database);
        bed.move_to_host(name);
        let server = bed.serve(&format!("--store '{}'", relay.url(settings)));
        let node = Self { bed, name, relay, server };
        node.hide_spool();
        node
    }

    fn restart(&mut self) {
        self.bed.move_to_host(self.name);
        self.server.restart();
        self.hide_spool();
    }

    /// Under another id, the other servers no more find this one's results than they would from another host.
    fn hide_spool(&self) {
        for store in
            std::fs::read_dir(self.bed.path(format!("hosts/{}/rollbook/postgres", self.name))).unwrap()
        {
            let id = format!("{:032x}\n", rand::random::<u128>());
            std::fs::write(store.unwrap().path().join("spool/spool.id"), id).unwrap();
        }
    }

    fn submit(&self, id: &str, definition: &str) {
        let mut body = proposal(id, definition);
        body["folder"] = json!(self.bed.path(""));
        self.server.api().post("runs", &body).is(201);
    }

    fn runs(&self, filter: &str) -> Vec<Value> {
        self.server.api().get(&format!("runs?limit=1000&{filter}")).is(200)["runs"]
            .as_array()
            .unwrap()
            .clone()
    }

    fn state(&self, run: &str) -> String {
        text(&self.server.api().get(&format!("runs/{run}")).is(200)["state"]).into()
    }
}

/// How many unfinished runs the database has down as a process's, whether or not that one is overdue.
fn held_by(database: &Database, pid: u32) -> usize {
    let sql = format!(
        "SELECT count(*) FROM rollbook.runs r JOIN rollbook.processes p ON p.id = owner
         WHERE NOT finished AND p.name LIKE 'process {pid} %'"
    );
    database.sql(&sql).parse().unwrap()
}

/// Each stage makes a change that must not be repeated, and then one that may be, which stays until its gate opens.
fn staged_workflow() -> String {
    let stage = |n| {
        format!(
            "  - {{name: once{n}, run: 'echo once{n} $ROLLBOOK_RUN >> ledger'}}
  - {{name: again{n}, run: 'echo again{n} $ROLLBOOK_RUN >> ledger; flock -s gate{n} true', on_unknown: repeat}}\n"
        )
    };
    format!("kind: workflow\nsteps:\n{}", (0..STAGES).map(stage).collect::<String>())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_servers_finish_300_workflows_through_a_kill_a_freeze_a_cut_and_a_database_crash() {
    let (mut database, bed) = (Database::start(""), Bed::new());
    let gates: Vec<_> = (0..STAGES).map(|n| File::create(bed.path(format!("gate{n}"))).unwrap()).collect();
    gates.iter().for_each(|gate| gate.lock().unwrap());
    let mut nodes = ["a", "b", "c"].map(|name| Node::start(&bed, &database, name, "lease_seconds=4"));
    for n in 0..RUNS {
        nodes[n % 3].submit(&format!("r{n}"), &staged_workflow());
    }

    let reached = |act: &str| bed.ledger().members(act).split_whitespace().collect::<BTreeSet<_>>().len();
    // An operator who cannot tell whether a change was made, and so does not make it again.
    let mut skipped = BTreeSet::new();
    let mut attend = |node: &Node| {
        for run in node.runs("state=waiting") {
            let (api, id) = (node.server.api(), text(&run["id"]));
            for wait in api.get(&format!("runs/{id}")).is(200)["waits"].as_array().unwrap() {
                assert!(text(&wait["reason"]).contains("unknown"), "{wait}");
                skipped.insert(format!("{} {id}", text(&wait["step"])));
                api.post(&format!("runs/{id}/skip"), &json!({"step": wait["step"]})).is(200);
            }
        }
    };
    for stage in 0..STAGES {
        within(10 * PATIENCE, &format!("every run to reach gate {stage}"), || {
            attend(&nodes[stage % 3]);
            reached(&format!("again{stage}")) == RUNS
        });
        let busiest = (0..3).max_by_key(|&n| held_by(&database, nodes[n].server.process().id())).unwrap();
        let (pid, before) = (nodes[busiest].server.process().id(), bed.ledger().len());
        let victim = &mut nodes[busiest];

        // The fault comes while the runs pour through the gate.
        gates[stage].unlock().unwrap();
        until("the runs to move on", || bed.ledger().len() >= before + 20 || stage == STAGES - 1);
        let await_takeover = |database: &Database| {
            within(5 * PATIENCE, "the victim's runs to move", || held_by(database, pid) == 0);
        };
        match stage {
            0 => {
                victim.server.kill();
                await_takeover(&database);
                victim.restart();
            }
            1 => {
                victim.server.process().signal(Signal::STOP);
                await_takeover(&database);
                victim.server.process().signal(Signal::CONT);
            }
            2 => {
                victim.relay.cut();
                await_takeover(&database);
                victim.relay.heal();
            }
            3 => database.restart(""),
            _ => {}
        }
    }
    within(10 * PATIENCE, "every run to finish", || {
        attend(&nodes[0]);
        nodes[0].runs("unfinished=true").is_empty()
    });

    let (ledger, mut takeovers) = (bed.ledger(), 0);
    for n in 0..RUNS {
        let (id, node) = (format!("r{n}"), &nodes[n % 3]);
        assert_eq!(node.state(&id), "succeeded");
        let history = node.server.api().get(&format!("runs/{id}/history?limit=1000")).is(200);
        let events = history["events"].as_array().unwrap();
        assert!(events.iter().map(|event| event["seq"].as_u64().unwrap()).eq(1..=events.len() as u64));
        takeovers += events.iter().filter(|event| event["type"] == "run_resumed").count();
        // A change that this history does not account for would be one of a fork.
        for step in (0..STAGES).flat_map(|stage| [format!("once{stage}"), format!("again{stage}")]) {
            let starts =
                events.iter().filter(|event| event["type"] == "step_started" && event["step"] == *step);
            let line = format!("{step} {id}");
            let most = if step.starts_with("once") { 1 } else { starts.count() };
            let allowed = usize::from(!skipped.contains(&line))..=most;
            assert!(
                allowed.contains(&ledger.count(&line)),
                "{line}, {} times: {history:#}",
                ledger.count(&line)
            );
        }
    }
    eprintln!("{takeovers} takeovers, and {} unknown outcomes for the operator", skipped.len());
    assert!(takeovers >= RUNS);

    // Each server is of use again, whatever it has been through.
    for node in &nodes {
        node.submit(node.name, "kind: workflow\nsteps: [{run: 'true'}]");
        until("a last run", || node.state(node.name) == "succeeded");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn signals_and_fleet_locks_cross_servers_and_a_clean_shutdown_hands_over_at_once() {
    let (database, bed) = (Database::start(""), Bed::roll("members: [a]\nfleet: web"));
    let [mut one, two] = ["a", "b"].map(|name| Node::start(&bed, &database, name, "lease_seconds=3600"));
    let gated = format!("{}\naround: [{{approve: Go?}}]", bed.read("job.yaml"));
    one.submit("first", &gated);
    until("the gate", || two.state("first") == "waiting");
    two.submit("second", &bed.read("job.yaml"));
    until("the queue", || one.server.api().get("runs/second").body.contains("first"));
    bed.saw("");
    two.server.api().post("runs/first/approve", &json!({})).is(200);
    until("both runs", || one.state("second") == "succeeded");
    bed.saw("drain a, patch a, enable a, drain a, patch a, enable a");

    bed.touch("moved/file");
    let mut body = proposal("third", "kind: workflow\nsteps: [{approve: Go?}, {run: act last}]");
    body["folder"] = json!(bed.path("moved"));
    one.server.api().post("runs", &body).is(201);
    until("the gate", || two.state("third") == "waiting");
    std::fs::remove_dir_all(bed.path("moved")).unwrap();
    one.server.stop().omits(PASSWORD);
    two.server.process().await_words("the run is left to a process that has it");
    until("the run to be left alone", || two.server.api().get("runs/third").body.contains("does not run it"));
    bed.set_env("ROLLBOOK_STORE", &database.url(""));
    bed.ok("approve third");
    bed.ok("resume third --detach --dir .");
    until("the last run", || two.state("third") == "succeeded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schedule_fires_each_time_once_through_a_failover() {
    let (database, bed) = (Database::start(""), Bed::new());
    let [mut one, _two] = ["a", "b"].map(|name| Node::start(&bed, &database, name, "lease_seconds=2"));
    let step = "{run: 'act $ROLLBOOK_RUN'}";
    one.submit(
        "job-schedule",
        &format!("kind: workflow\nschedule: {{cron: '* * * * * *', overlap: allow}}\nsteps: [{step}]"),
    );
    until("a run", || !bed.ledger().is_empty());
    one.server.kill();
    let before = bed.ledger().len();
    until("more runs", || bed.ledger().len() >= before + 5);
    let ledger = bed.ledger();
    assert!(ledger.iter().all(|line| ledger.count(line) == 1), "{:?}", &*ledger);
}
