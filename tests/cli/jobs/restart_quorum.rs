//! `docs/guides/restart-quorum.md`: two teams and a person share five etcd members, of which four must stay up.

use std::{fs, os::unix::fs::PermissionsExt};

use super::Guide;

#[test]
fn four_members_stay_up_whoever_asks() {
    let guide = Guide::open("restart-quorum");
    ["etcd.yaml", "restart.yaml", "kernel.yaml"].iter().for_each(|file| guide.quotes(file));
    guide.write("installed/sleep", "#!/bin/sh\nwhile [ -e slow ]; do /bin/sleep 0.05; done\n");
    fs::set_permissions(guide.path("installed/sleep"), fs::Permissions::from_mode(0o755)).unwrap();
    guide.enter(0, "rollbook submit etcd.yaml", &["is in force"]);

    guide.touch("slow");
    let kernel = guide.begin("rollbook run kernel.yaml --id kernel");
    kernel.await_words("etcd-1: started");
    let certs = guide.begin("rollbook run restart.yaml --id certs");
    certs.await_words("budget etcd has no room");
    guide.enter(0, "rollbook members --out", &["under way"]);
    guide.enter(0, "rollbook status certs", &["run kernel has etcd-1 out of service since"]);
    guide.remove("slow");
    kernel.exits(0);
    certs.exits(0);

    guide.enter(0, "rollbook permit acquire etcd-3 --reason 'disk swap'", &[]);
    guide.enter(3, "rollbook permit acquire etcd-4", &["try: rollbook members --out"]);
    guide.enter(0, "rollbook permit release etcd-3", &["Gave back the permit for etcd-3."]);

    guide.enter(0, "./cluster crash etcd-2", &[]);
    guide.enter(
        3,
        "rollbook run kernel.yaml --id kernel-2 --exclude etcd-2",
        &["members 2 succeeded, 4 pending"],
    );
    guide.enter(0, "rollbook permit run etcd-2 -- ./cluster restart etcd-2", &[]);
    guide.enter(0, "rollbook resume kernel-2", &["members 6 succeeded"]);
    guide.enter(0, "rollbook cancel etcd-budget", &[]);
    let log = guide.enter(0, "./cluster log", &[]).stdout;
    assert!(
        log.lines().count() >= 19
            && log.lines().all(|line| line.ends_with("4 of 5") || line.ends_with("5 of 5")),
        "{log}"
    );
}
