//! `docs/tutorial.md`: a rollout, a crash and a rollback on the pretend fleet.

use super::Guide;

#[test]
fn every_command_does_what_the_page_shows() {
    let guide = Guide::of("tutorial.md", ".");
    guide.quotes("quickstart.yaml");
    guide.set_env("FLEET_STATE", guide.path("servers").to_str().unwrap());
    guide.set_env("FLEET_PAUSE", "0");
    guide.enter(
        0,
        "rollbook plan quickstart.yaml",
        &["members 6, max_unavailable 2, canary 1", "web-1  canary"],
    );
    guide.enter(0, "rollbook run quickstart.yaml --id v2", &["v2 succeeded: members 6 succeeded"]);
    guide.enter(0, "./fleet log", &["web-1 has version 2\nweb-1 is back in the load balancer"]);

    guide.unset_env("FLEET_PAUSE");
    let mut killed = guide.shell("timeout -s KILL 6 rollbook run quickstart.yaml --set version=3 --id v3");
    assert!(!killed.status().unwrap().success());
    guide.set_env("FLEET_PAUSE", "0");
    guide.enter(0, "rollbook status v3", &["v3 interrupted: members", "rollbook resume v3"]);
    guide.enter(0, "rollbook resume v3", &["v3 succeeded: members 6 succeeded"]);
    assert_eq!(guide.enter(0, "./fleet log | grep -c 'has version 3$'", &[]).stdout, "6\n");

    guide.enter(
        3,
        "rollbook run quickstart.yaml --set version=broken --id bad",
        &["bad waiting: members 1 failed, 5 pending", "rollbook retry bad --member web-1"],
    );
    guide.enter(0, "rollbook members --out", &["failed in bad version=broken"]);
    guide.enter(0, "rollbook rollback bad --yes", &["  web-1 upgrade"]);
    guide.enter(1, "rollbook resume bad", &["bad rolled-back: members 1 rolled-back, 5 pending"]);
    guide.enter(
        0,
        "./fleet log | tail -2",
        &["web-1 has version 3 again\nweb-1 is back in the load balancer"],
    );

    guide.enter(0, "rollbook report v3", &["- Result: succeeded"]);
    guide.enter(0, "rollbook history v3 --member web-2", &[]).says("upgrade");
    guide.enter(0, "rollbook init patch-apt", &["Wrote patch-apt.yaml."]);
}
