//! `docs/guides/guarded-deploy.md`: 20 servers behind HAProxy and under load, with a real Prometheus and Alertmanager.

use std::{
    io::{Read, Write},
    net::TcpStream,
    ops::Deref,
    thread,
    time::Duration,
};

use chrono::TimeDelta;
use rand::{RngExt, rngs::StdRng};
use serde_json::{Value, json};

use super::Guide;
use crate::harness::*;

/// The example's lab, on a loopback network that no other test has. It outlives the bed's processes.
struct Lab {
    guide: Guide,
    front: String,
}

impl Lab {
    fn up() -> Self {
        let guide = Guide::open("guarded-deploy");
        guide.quotes("deploy.yaml");
        assert!(guide.read("deploy.yaml").lines().count() <= 25);
        let network = format!("127.{}.{}.", rand::random::<u8>().max(1), rand::random::<u8>());
        for file in ["hosts.csv", "deploy.yaml"] {
            guide.write(file, &guide.read(file).replace("127.0.20.", &network));
        }
        let lab = Self { guide, front: format!("{network}254") };
        lab.tell("up");
        lab
    }

    fn tell(&self, arguments: &str) -> String {
        let mut command = self.program(self.path("lab").to_str().unwrap(), arguments);
        command.env_remove("BED");
        Process::start(self, command).exits(0).stdout
    }

    /// Writes the guide's definition with some texts replaced, as `job.yaml`.
    fn vary(&self, changes: &[(&str, &str)]) {
        let replace = |text: String, (old, new): &(&str, &str)| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        };
        self.write("job.yaml", &changes.iter().fold(self.read("deploy.yaml"), replace));
    }

    /// How many installs have begun.
    fn installs(&self) -> usize {
        (1..=20).map(|host| self.read(&format!(".lab/web-{host:02}")).lines().count() - 1).sum()
    }

    /// What Alertmanager lists: its `silences` or its `alerts`.
    fn alertmanager(&self, listing: &str) -> Vec<Value> {
        let (mut connection, mut answer) = (TcpStream::connect((&*self.front, 9093)).unwrap(), String::new());
        write!(connection, "GET /api/v2/{listing} HTTP/1.0\r\n\r\n").unwrap();
        connection.read_to_string(&mut answer).unwrap();
        serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    /// The silences that are in force.
    fn silences(&self) -> Vec<Value> {
        self.alertmanager("silences").into_iter().filter(|it| it["status"]["state"] != "expired").collect()
    }

    /// Kills the engine at a random moment within `longest` milliseconds, and starts another.
    fn kill(&self, mut engine: Process, longest: u64, rng: &mut StdRng) -> Process {
        thread::sleep(Duration::from_millis(rng.random_range(0..longest)));
        assert_eq!(engine.code(), None, "{}", engine.said());
        engine.kill();
        self.spawn("resume deploy")
    }

    fn assert_nothing_is_left(&self) {
        assert_eq!((self.silences(), self.read(".lab/pages")), (Vec::new(), String::new()));
        self.guide.enter(0, "./lab pages", &["nobody was paged"]);
    }
}

impl Deref for Lab {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.guide
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        drop(self.program(self.path("lab").to_str().unwrap(), "down").status());
    }
}

/// Kills a run 7 times before its guard trips or soon after, and 3 times in its rollback. Returns the first bad poll.
fn roll_back_through_kills(lab: &Lab, mut engine: Process, longest: u64) -> Value {
    let mut rng = seeded();
    until("the canary's restart to begin", || lab.installs() == 1);
    engine = lab.kill(engine, 500, &mut rng);
    until("the canary's restart to end", || !lab.path(".lab/web-01.off").exists());
    lab.touch(".lab/hold");
    for _ in 0..6 {
        engine = lab.kill(engine, longest, &mut rng);
    }
    until("the rollback", || lab.installs() == 2);
    for _ in 0..3 {
        engine = lab.kill(engine, 500, &mut rng);
    }
    lab.remove(".lab/hold");
    lab.guide.shows(
        &engine.exits(1),
        &[
            "rolled-back: members 1 rolled-back, 19 pending",
            "guard errors has tripped after 2 bad polls: web-01 is 0.",
        ],
    );
    lab.assert_nothing_is_left();
    lab.events("deploy", "guard_bad").remove(0)
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_release_that_fails_a_fifth_of_its_requests_reaches_one_host_through_ten_kills() {
    let lab = Lab::up();
    let planned = ["waves of 1, 4, 5 and 10 members; warm-ups and bakes take at least 48s"];
    lab.guide.enter(0, "rollbook plan deploy.yaml --set version=3", &planned).says("Blockers\n  none");
    lab.guide.enter(0, "rollbook rehearse deploy.yaml --set version=3", &["It reaches 1 of 20 members"]);
    let bad =
        roll_back_through_kills(&lab, lab.guide.begin("rollbook run deploy.yaml --set version=3"), 1200);
    assert!(bad["values"]["web-01"].as_f64().unwrap() > 0.05, "{bad}");
    lab.guide.enter(0, "./lab versions", &[" 1 with 1 → 3 → 1\n19 with 1\n"]);
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn so_does_one_that_goes_bad_late_in_its_bake() {
    let lab = Lab::up();
    let bad =
        roll_back_through_kills(&lab, lab.guide.begin("rollbook run deploy.yaml --set version=4"), 2500);
    let back = time(&lab.events("deploy", "member_succeeded")[0]["time"]);
    assert!(time(&bad["time"]) - back > TimeDelta::seconds(3), "{bad}");
    assert_eq!(lab.tell("versions"), " 1 with 1 → 4 → 1\n19 with 1\n");
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_good_release_passes_through_ten_kills_and_pages_nobody_and_a_slower_one_does_not() {
    let (lab, mut rng) = (Lab::up(), seeded());
    let mut engine = lab.guide.begin("rollbook run deploy.yaml --set version=2");
    for installs in [1, 1, 2, 5, 5, 6, 10, 11, 16, 20] {
        within(PATIENCE * 2, "more installs", || {
            assert_eq!(engine.code(), None, "{}", engine.said());
            lab.installs() >= installs
        });
        engine = lab.kill(engine, 5000, &mut rng);
    }
    lab.guide.shows(&engine.exits_within(PATIENCE * 2, 0), &["succeeded: members 20 succeeded"]);
    assert_eq!(lab.tell("versions"), "20 with 1 → 2\n");
    lab.assert_nothing_is_left();
    let compared = lab
        .events("deploy", "guard_good")
        .into_iter()
        .filter(|it| text(&it["cause"]).contains("relative to"));
    assert_eq!(compared.count(), 9);

    lab.guide.enter(
        1,
        "rollbook run deploy.yaml --set version=5",
        &["guard latency has tripped: the values of web-01 have risen by "],
    );
    assert_eq!(lab.tell("versions"), " 1 with 1 → 2 → 5 → 2\n19 with 1 → 2\n");
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn without_data_no_member_starts_and_no_bake_ends() {
    let lab = Lab::up();
    let patient = ("max: 0.05", "max: 0.05\n    no_data_timeout: 7s");
    for (typo, blocker) in [
        (("rate(errors_total", "rate(erors_total"), "guard errors has no data: the query's result is empty"),
        (("member_label: host", "member_label: hots"), "no series has a label `hots`"),
        (("rate(errors_total[3s])", "rate(errors_total)"), "expected type range vector"),
    ] {
        lab.vary(&[typo, ("max: 0.05", "max: 0.05\n    no_data_timeout: 1s")]);
        assert!(
            lab.json("plan job.yaml --set version=2")["blockers"].to_string().contains(blocker),
            "{blocker}"
        );
        lab.exits(3, "run job.yaml --set version=2").says(blocker);
        lab.ok("cancel job");
    }
    assert_eq!(lab.installs(), 0);

    // This query goes on giving a dead target's last value, and no alert is watched that would tell.
    let lasting = ("rate(errors_total[3s]) / rate(requests_total[3s])", "max_over_time(errors_total[1h])");
    let text = lab.read("deploy.yaml");
    let other_guards = &text[text.find("  latency:").unwrap()..text.find("each:").unwrap()];
    lab.vary(&[patient, lasting, (other_guards, ""), ("bake: 9s", "bake: 6s")]);
    let _engine = lab.spawn("run job.yaml --set version=2 --id deploy --wait");
    for (wave, installs, victim, cause) in
        [(1, 1, "prometheus", "Connection refused"), (2, 5, "web-01", "web-01, whose target")]
    {
        lab.await_status("deploy", "the bake", |status| {
            status["wave"]["number"] == wave && status["wave"]["bake_until"].is_string()
        });
        lab.tell(&format!("stop {victim}"));
        // The question comes after a longer time without data than the whole bake takes.
        let status = lab.await_state("deploy", "waiting");
        status.waits_for(cause);
        assert_eq!(
            (&status["wave"], &status["guards"][0]["verdict"]),
            (&json!({"number": wave, "of": 4}), &json!("no-data"))
        );
        assert_eq!(lab.installs(), installs);
        lab.tell(&format!("start {victim}"));
    }
    until("the third wave", || lab.installs() > 5);
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_host_left_broken_pages_and_so_does_a_restart_without_a_silence() {
    let lab = Lab::up();
    let text = lab.read("deploy.yaml");
    let guards = &text[text.find("on_failure:").unwrap()..text.find("each:").unwrap()];
    lab.vary(&[(guards, ""), ("timeout: 10s", "timeout: 4s")]);
    let engine = lab.spawn("run job.yaml --set version=6 --id deploy --wait");
    until("the page", || lab.read(".lab/pages") == "HostDown web-01\n");
    assert_eq!((lab.status("deploy").holds(), lab.silences()), (String::new(), Vec::new()));
    lab.ok("retry deploy");
    until("the silence to be back", || lab.silences().len() == 1);
    engine.kill();

    lab.tell("stop web-02");
    until("the page", || lab.read(".lab/pages").contains("HostDown web-02\n"));
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_silence_around_the_waves_pages_nobody_and_hides_nothing_from_a_bake() {
    let lab = Lab::up();
    let text = lab.read("deploy.yaml");
    let step = text.lines().find(|line| line.contains("name: silence")).unwrap();
    let around = format!("around:\n{}\neach:", step.replace("host: \"{{ member.id }}\"", "service: web"));
    lab.vary(&[(&format!("each:\n{step}"), &around)]);
    let engine = lab.spawn("run job.yaml --id deploy");
    lab.await_status("deploy", "the second bake", |status| {
        status["wave"]["number"] == 2 && status["wave"]["bake_until"].is_string()
    });
    lab.assert_nothing_is_left();
    lab.tell("stop web-20");
    engine.await_words("guard pages has tripped");
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_rollback_does_not_wait_for_an_alert_that_only_it_can_resolve() {
    let lab = Lab::up();
    let silence = format!("{{alertmanager: 'http://{}:9093', match: {{service: web}}}}", lab.front);
    lab.write(
        "job.yaml",
        &format!(
            "kind: rolling-update\nmembers: [a]\non_failure: rollback\naround: [{{silence: {silence}}}]
guards: {{smoke: {{run: test ! -e bad, interval: 50ms}}}}
each: [{{run: until test -e go; do sleep 0.05; done, undo: touch undone}}]"
        ),
    );
    let _engine = lab.spawn("run job.yaml --id deploy");
    until("the silence", || lab.silences().len() == 1);
    lab.tell("stop web-20");
    until("the alert", || lab.alertmanager("alerts").iter().any(|it| it["status"]["state"] == "suppressed"));
    lab.touch("go");
    until("the wait", || lab.ok("logs deploy").has("to resolve, so that it pages nobody"));
    lab.touch("bad");
    until("the undo", || lab.path("undone").exists());
}

#[test]
#[ignore = "needs HAProxy, Prometheus and Alertmanager"]
fn a_silence_outlasts_its_lease_while_the_run_is_driven_and_lapses_after_a_kill() {
    let (lab, mut rng) = (Lab::up(), seeded());
    let silence = format!(
        "{{silence: {{alertmanager: 'http://{}:9093', match: {{host: '{{{{ member.id }}}}'}}, lease: 4s}}}}",
        lab.front
    );
    lab.write(
        "job.yaml",
        &format!("kind: rolling-update\nmembers: ['a \"b\", c']\neach: [{silence}, {{sleep: 1h}}]"),
    );
    lab.ok("submit job.yaml --id deploy");
    let mut engine = lab.spawn("resume deploy");
    for _ in 0..30 {
        engine = lab.kill(engine, 150, &mut rng);
        assert!(lab.silences().len() <= 1);
    }
    until("the silence", || lab.silences().len() == 1);
    let first = lab.silences().remove(0);
    assert_eq!(first["matchers"][0]["value"], "a \"b\", c");
    until("two leases to pass", || {
        let [silence] = &lab.silences()[..] else { panic!("there is not one silence") };
        assert_eq!(silence["id"], first["id"]);
        time(&silence["endsAt"]) > time(&first["endsAt"]) + TimeDelta::seconds(8)
    });
    lab.tell("stop alertmanager");
    lab.await_event("deploy", "lease_failed");
    assert!(lab.json("plan job.yaml")["blockers"].to_string().contains("cannot reach Alertmanager"));
    // It was killed, and has forgotten the silence.
    lab.tell("start alertmanager");
    lab.await_event("deploy", "lease_lapsed");
    until("the silence to be back", || lab.silences().len() == 1);
    engine.kill();
    until("the silence to lapse", || lab.silences().is_empty());
    let engine = lab.spawn("resume deploy");
    until("the silence to be back", || lab.silences().len() == 1);
    lab.ok("cancel deploy");
    engine.exits(1);
    assert_eq!(lab.silences(), Vec::<Value>::new());
}
