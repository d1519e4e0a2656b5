//! `docs/guides/team.md`: from nothing to a server, a runbook, a CI job and an approval.

use super::Guide;
use crate::harness::*;

#[test]
fn a_job_deploys_through_a_runbook_and_two_people_approve_a_cleanup() {
    let guide = Guide::open("team");
    ["runbooks/deploy.yaml", "checkout/cleanup.yaml"].iter().for_each(|file| guide.quotes(file));
    guide.enter(0, "./make-tokens", &[]);
    guide.set_env("ROLLBOOK_LISTEN", "127.0.0.1:0");
    let server = guide.begin("HOSTS=$PWD/.team/hosts rollbook serve --store .team/store --tokens .team/tokens --runbooks runbooks 2>.team/log");
    until("the server to listen", || server.said().stdout.ends_with('\n'));
    guide.set_env("ROLLBOOK_SERVER", server.said().stdout.trim());

    guide.enter(
        0,
        "rollbook runbooks --token-file .team/ci",
        &["deploy (rolling-update)", "The release to install"],
    );
    let job = "rollbook run --runbook deploy --set version=2.0 --id pipeline-17 --token-file .team/ci";
    guide.enter(3, job, &["submitted by: ci", "params: version=2.0", "next steps: install (run)"]);
    guide.enter(
        2,
        "rollbook approve pipeline-17 --token-file .team/ci",
        &["the token ci has the role run, and this needs operate"],
    );
    guide.enter(
        2,
        "rollbook run --runbook deploy --set 'version=2; reboot' --token-file .team/ci",
        &["must match the pattern"],
    );
    guide.enter(
        0,
        "rollbook approve pipeline-17 --token-file .team/ana",
        &["needs: 1 approval from ana or ben, not from the submitter"],
    );
    guide.enter(0, job, &["pipeline-17 succeeded: members 3 succeeded"]);
    guide.enter(0, "cat .team/hosts/log", &["web-3 has version 2.0"]);

    guide.enter(0, "cp -R checkout .team/build", &[]);
    guide.enter(3, "rollbook run .team/build/cleanup.yaml --id cleanup-1 --token-file .team/admin", &[]);
    guide.enter(0, "rm -r .team/build", &[]);
    guide.enter(
        2,
        "rollbook approve cleanup-1 --yes --token-file .team/admin",
        &["admin submitted this run, so someone else must approve it"],
    );
    guide.enter(
        0,
        "rollbook approve cleanup-1 --yes --token-file .team/ana",
        &["The run still waits: 1 more must approve."],
    );
    guide.enter(0, "rollbook approve cleanup-1 --yes --token-file .team/ben", &[]);
    guide.enter(
        0,
        "rollbook wait cleanup-1 --token-file .team/ben",
        &["cleanup-1 succeeded: members 3 succeeded"],
    );
    assert_eq!(guide.read(".team/hosts/log").matches("no previous version").count(), 3);
}
