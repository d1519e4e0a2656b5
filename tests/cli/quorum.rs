//! Three teams and a playbook restart the members of a real etcd, under one standing budget, while rollbook is killed.

use std::time::{Duration, Instant};

use rand::{RngExt, rngs::StdRng};
use serde_json::json;

use crate::harness::{etcd::MEMBERS, *};

const TEAMS: [&str; 3] = ["kernel", "certificates", "upgrade"];
const KILLS: usize = 30;
const HEALTH: &str = "health: {run: 'etcdctl --endpoints 127.0.0.1:$MEMBER_PORT --dial-timeout 1s endpoint health', interval: 200ms}";

/// Restarts a member, which also brings one back that has died. The ledger gets a line from whoever does it.
const RESTART: &str = r#"
    touch "$MEMBER_ID.off"
    until [ -e "$MEMBER_ID.stopped" ]; do sleep 0.02; done
    act "$1"
    sleep 0.5
    rm -f "$MEMBER_ID.off" "$MEMBER_ID.dead"
    while [ -e "$MEMBER_ID.stopped" ]; do sleep 0.02; done
    "#;

/// Starts etcd, and stores its budget. Each team's rollout would take three members at once by itself.
fn prepare(bed: &Bed) -> Etcd {
    let etcd = Etcd::start(bed);
    bed.write("restart", RESTART);
    bed.write(
        "etcd.yaml",
        &format!("kind: budget\nname: etcd\nmembers: {{file: etcd.csv}}\nmin_available: 4\n{HEALTH}"),
    );
    bed.ok("submit etcd.yaml");
    for (team, health) in TEAMS.iter().zip([HEALTH, HEALTH, ""]) {
        let each = format!("each: [{{run: sh restart {team}}}]");
        let rollout = format!(
            "kind: rolling-update\nmembers: {{file: etcd.csv}}\nbudget: {{max_unavailable: 3}}\n{each}\n{health}"
        );
        bed.write(&format!("{team}.yaml"), &rollout);
    }
    etcd
}

/// Goes round the members with `permit run`, as a playbook would. One that is refused is tried in the next round.
struct Playbook<'a> {
    bed: &'a Bed,
    turn: usize,
    process: Option<Process>,
}

impl Playbook<'_> {
    fn keep_going(&mut self) {
        if self.is_idle() {
            self.turn += 1;
            let id = MEMBERS[self.turn % MEMBERS.len()];
            self.process =
                Some(self.bed.spawn(&format!("permit run {id} -- env MEMBER_ID={id} sh restart playbook")));
        }
    }

    fn is_idle(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| {
            process.code().inspect(|code| assert!([0, 3].contains(code), "{}", process.said())).is_some()
        })
    }
}

/// Calls `tend` until every team's run has succeeded. When that is given a generator, it is to kill a rollbook, and to
/// return true if that was alive. After ten kills, a member of etcd dies by itself.
fn endure(bed: &Bed, etcd: Etcd, mut tend: impl FnMut(Option<&mut StdRng>) -> bool) {
    let (mut rng, mut playbook) = (seeded(), Playbook { bed, turn: 0, process: None });
    let (mut kills, mut next_kill, mut last_look, mut dead) = (0, Instant::now(), Instant::now(), None);
    within(Duration::from_secs(600), "the rollouts to end", || {
        playbook.keep_going();
        if tend((kills < KILLS && next_kill < Instant::now()).then_some(&mut rng)) {
            kills += 1;
            next_kill = Instant::now() + Duration::from_millis(rng.random_range(100..1200));
        }
        if kills >= 10 && dead.is_none() {
            dead = MEMBERS.iter().rev().find(|id| !bed.path(format!("{id}.off")).exists());
            bed.touch(&format!("{}.dead", dead.unwrap()));
        }
        last_look.elapsed() > Duration::from_secs(2) && {
            last_look = Instant::now();
            TEAMS.iter().all(|team| bed.status(team).state() == "succeeded")
        }
    });
    until("the playbook to end", || playbook.is_idle());
    let (record, ledger) = (etcd.stop(), bed.ledger());
    eprintln!(
        "{kills} kills, {} restarts by the playbook, {record:?}",
        ledger.members("playbook").split(' ').count()
    );
    assert_eq!((kills, record.failed_writes), (KILLS, 0));
    assert!(record.writes > 100 && !ledger.members("playbook").is_empty());
    // A second member is only ever down because it has died between a check and the restart that rests on it.
    let overlaps = Vec::from_iter(record.outages.iter().filter(|down| down.len() > 1));
    assert!(
        overlaps.len() <= 1 && overlaps.iter().all(|down| down.len() == 2 && down.contains(dead.unwrap()))
    );
    for team in TEAMS {
        assert!(MEMBERS.iter().all(|id| ledger.count(&format!("{team} {id}")) == 1), "{team}");
    }
    until("every permit to go back", || bed.json("members --out") == json!([]));
    let runs = bed.json("list --all");
    let unfinished = runs
        .as_array()
        .unwrap()
        .iter()
        .filter(|run| !["succeeded", "failed", "cancelled"].contains(&text(&run["state"])));
    assert_eq!(Vec::from_iter(unfinished.map(|run| text(&run["id"]))), ["etcd-budget"]);
}

#[test]
#[ignore = "needs etcd"]
fn foreground_runs_keep_the_quorum_through_thirty_kills_and_a_death() {
    let bed = Bed::new();
    let etcd = prepare(&bed);
    let start = |team: &str| bed.spawn(&format!("run {team}.yaml --id {team}"));
    let mut engines = TEAMS.map(start);
    endure(&bed, etcd, |rng| {
        // A run that has stopped for a person, because a member is down, is resumed as a person would resume it.
        for (team, engine) in TEAMS.iter().zip(&mut engines) {
            match engine.code() {
                Some(3) => *engine = start(team),
                code => assert!(code.is_none_or(|code| code == 0), "{}", engine.said()),
            }
        }
        rng.map(|rng| rng.random_range(0..TEAMS.len())).is_some_and(|victim| {
            let killed = std::mem::replace(&mut engines[victim], bed.spawn("--version")).kill_or_code();
            engines[victim] = start(TEAMS[victim]);
            killed.is_none()
        })
    });
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn three_servers_on_postgres_keep_the_quorum_through_thirty_kills_and_a_death() {
    let (database, bed) = (Database::start(""), Bed::new());
    bed.set_env("ROLLBOOK_STORE", &database.url("lease_seconds=3"));
    let etcd = prepare(&bed);
    let mut servers = TEAMS.map(|_| bed.serve(""));
    for (team, server) in TEAMS.iter().zip(&servers) {
        bed.ok(&server.remote(&format!("submit {team}.yaml --id {team}")));
    }
    endure(&bed, etcd, |rng| rng.map(|rng| servers[rng.random_range(0..TEAMS.len())].restart()).is_some());
}
