//! `docs/guides/inventory-sync.md`: a real HAProxy and a folder of records, behind an inventory that fails.

use std::{collections::BTreeSet, fs, net::TcpStream};

use super::Guide;
use crate::harness::*;

const ALL: &[u8] = &[1, 2, 3, 4, 5, 6, 7, 8, 9];

/// The example, with its servers up on ports of its own. The number is the balancer's.
fn site() -> (Guide, u16, [Process; 2]) {
    let guide = Guide::open("inventory-sync");
    ["lb.yaml", "dns.yaml", "repair.yaml"].into_iter().for_each(|file| guide.quotes(file));
    let [front, inventory] = [closed_port(), closed_port()].map(|(_, port)| port);
    // What a reader's own try has left goes first.
    let script = format!(
        "rm -f inventory.* hosts.d/web-*; \
         sed -Ei 's/\\b8080\\b/{front}/g; s/\\b8081\\b/{inventory}/g' *.yaml haproxy.cfg inventory"
    );
    assert!(guide.program("sh", "-c").arg(script).status().unwrap().success());
    let servers = ["haproxy -db -f haproxy.cfg 2> haproxy.log", "./inventory serve 2> inventory.log"];
    let servers = servers.map(|line| guide.begin(line));
    for port in [front, inventory] {
        until("a server to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    }
    (guide, front, servers)
}

fn renew_token(guide: &Guide) {
    guide.enter(0, "export INVENTORY_TOKEN=$(./inventory token)", &[]);
    guide.set_env("INVENTORY_TOKEN", &guide.read("inventory.token"));
}

/// Waits until requests reach exactly these hosts, and the records are theirs and the stranger's.
#[track_caller]
fn await_hosts(guide: &Guide, front: u16, hosts: &[u8]) {
    let addresses: BTreeSet<_> = hosts.iter().map(|n| format!("127.0.0.1{n}\n")).collect();
    until("the hosts to serve", || {
        (0..18).filter_map(|_| get(front).ok()).collect::<BTreeSet<_>>() == addresses
    });
    let mut records: BTreeSet<_> = hosts.iter().map(|n| format!("127.0.0.1{n} web-{n}\n")).collect();
    records.insert("192.0.2.25 mail\n".into());
    until("their records", || {
        let files = fs::read_dir(guide.path("hosts.d")).unwrap();
        files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()).collect::<BTreeSet<_>>()
            == records
    });
}

fn await_syncs(guide: &Guide, what: &str, check: impl Fn(&Status) -> bool) {
    for sync in ["lb", "dns"] {
        guide.await_status(sync, what, &check);
    }
}

#[test]
#[ignore = "needs haproxy"]
fn a_failing_inventory_removes_nothing_and_one_hosts_story_is_found() {
    let (guide, front, _servers) = site();
    let deletions = || guide.read("haproxy.log").matches("Server deleted").count();
    let is_in_step = |status: &Status| status.waits().is_empty() && status["progress"]["done"] == 9;
    renew_token(&guide);
    guide.enter(0, "rollbook submit lb.yaml && rollbook submit dns.yaml", &[]);
    let engine = guide.begin("rollbook resume --all");
    await_hosts(&guide, front, ALL);
    await_syncs(&guide, "to be in step", is_in_step);
    guide.enter(0, "rollbook list", &["enrollment-sync  running"]);
    let at_first = deletions();

    guide.enter(0, "./inventory expire", &[]);
    await_syncs(&guide, "to be degraded", |status| status.mentions("401"));
    let advice =
        "401 Unauthorized; to renew INVENTORY_TOKEN, restart the rollbook process that is running this";
    guide.enter(0, "rollbook status lb", &[advice]).omits("rollbook resume");
    await_hosts(&guide, front, ALL);

    guide.enter(0, "./inventory list 3", &[]);
    engine.signal(Signal::TERM);
    engine.exits(143);
    renew_token(&guide);
    let _engine = guide.begin("rollbook resume --all");
    await_syncs(&guide, "the brake", |status| status.mentions("a brake blocks the removal of 6"));
    let held = ["members 3 succeeded, 6 waiting", "max_removals allows 2 in 10m, with 0 removed so far"];
    guide.enter(0, "rollbook status lb", &held);
    await_hosts(&guide, front, ALL);
    guide.enter(0, "./inventory list 9", &[]);
    await_syncs(&guide, "the brake to let go", is_in_step);
    assert_eq!(deletions(), at_first);

    guide.enter(3, "rollbook run repair.yaml --set host=web-5", &["asks: Is web-5 repaired?"]);
    await_hosts(&guide, front, &[1, 2, 3, 4, 6, 7, 8, 9]);
    guide.enter(0, r#"rollbook approve repair --reason "disk swapped""#, &[]);
    guide.enter(0, "rollbook resume repair", &[]);
    await_hosts(&guide, front, ALL);

    let story = ["web-5: added to the target", "web-5 lb: removed from the target", "disk swapped"];
    guide.enter(0, "rollbook history --member web-5 --brief", &story).omits("web-4").omits("fleet locked");
    let mut changes = guide.ok("history --member web-5 --json").json_lines();
    changes.retain(|event| event["type"] == "entry_added" || event["type"] == "entry_removed");
    assert!(changes.is_sorted_by_key(|event| time(&event["time"])));
    let of_lb = changes.iter().filter(|event| event["run_id"] == "lb-sync" || event["step"] == "lb");
    assert_eq!(column(&of_lb.cloned().collect(), "type"), ["entry_added", "entry_removed", "entry_added"]);

    guide.enter(0, "rollbook destroy lb.yaml --yes && rollbook destroy dns.yaml --yes", &[]);
    await_hosts(&guide, front, &[]);
}

#[test]
#[ignore = "needs haproxy"]
fn a_host_that_moves_is_followed_but_not_when_all_seem_to() {
    let (guide, front, _servers) = site();
    let source = |hosts: [u8; 4]| {
        let row = |(n, at): (u8, u8)| format!("web-{n},127.0.0.1{at}:{front}\n");
        guide.write("hosts.csv", &format!("id,address\n{}", (1..).zip(hosts).map(row).collect::<String>()));
    };
    let await_serving = |hosts: [u8; 4]| {
        let wanted = BTreeSet::from(hosts.map(|at| format!("127.0.0.1{at}\n")));
        until("the hosts to serve", || {
            (0..8).filter_map(|_| get(front).ok()).collect::<BTreeSet<_>>() == wanted
        });
    };
    let target = "{haproxy: {socket: haproxy.sock, backend: web}}";
    guide
        .write("job.yaml", &format!("kind: enrollment-sync\nmembers: {{file: hosts.csv}}\ntarget: {target}"));
    for hosts in [[1, 2, 3, 4], [1, 2, 3, 9]] {
        source(hosts);
        guide.ok("run job.yaml --once");
        await_serving(hosts);
    }
    source([5, 6, 7, 8]);
    guide.exits(3, "run job.yaml --once").says("a brake blocks the removal of 4");
    await_serving([1, 2, 3, 9]);
}
