//! `serve --watch nodegroups`, on a control plane of its own and under the printed RBAC rules alone.

use std::time::Duration;

use rand::RngExt;

use super::*;

const GROUP: &str = "ng pool";

fn group(tier: &str, least: usize) -> String {
    format!(
        "apiVersion: deckhouse.io/v1\nkind: NodeGroup\nmetadata: {{name: pool}}\nspec:\n  nodeType: CloudEphemeral\n  \
         cloudInstances: {{classReference: {{kind: TestInstanceClass, name: small}}, minPerZone: {least}, maxPerZone: 4, standby: 1, priority: 5}}\n  \
         nodeTemplate: {{labels: {{tier: {tier}}}}}\n  gpu: {{sharing: Exclusive}}\n"
    )
}

fn class(flavor: &str) -> String {
    format!(
        "apiVersion: deckhouse.io/v1\nkind: TestInstanceClass\nmetadata: {{name: small}}\nspec: {{flavor: {flavor}}}"
    )
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_group_is_applied_changed_and_deleted_through_ten_kills_and_a_restart_of_the_api_server() {
    let (cluster, bed, mut rng) = (Cluster::start(0), Bed::new(), seeded());
    bed.set_env("GROUP", "pool");
    // A machine's kubelet goes on trying while the API server is away.
    bed.write("cloud", &format!("kubectl() {{ until env kubectl get --raw /readyz >&2; do sleep 0.2; done; env kubectl \"$@\"; }}\n{CLOUD}"));
    bed.write("provider.yaml", PROVIDER);
    let options =
        format!("--watch nodegroups --instance-class TestInstanceClass --with provider.yaml {QUICKLY}");
    let arguments = cluster.install(&bed, &options);
    let (mut server, _second) = (bed.serve(&arguments), bed.serve(&arguments));
    let mut kill = |times| {
        for _ in 0..times {
            std::thread::sleep(Duration::from_millis(rng.random_range(0..1000)));
            server.restart();
        }
    };
    let nodes = || cluster.kubectl("get nodes -o jsonpath={.items[*].metadata.labels.tier}");
    let machines =
        || bed.program("sh", "cloud list").output().map(|it| String::from_utf8(it.stdout).unwrap()).unwrap();

    cluster.apply_strictly(&group("web", 2));
    let status = cluster.await_reason(GROUP, "Invalid", "there is no TestInstanceClass named `small`");
    assert_eq!(
        [&status["error"], &status["conditionSummary"]["ready"]],
        [&status["conditions"][0]["message"], &json!("False")]
    );
    cluster.apply_strictly(&class("m1"));
    kill(3);
    cluster.kubectl("wait ng pool --for condition=Ready --timeout 120s");
    until("the template", || nodes() == "web web");
    cluster.await_reason(GROUP, "Ready", "2 of 2 nodes");
    let table = cluster.kubectl("get ng --no-headers");
    assert_eq!(
        table.split_whitespace().take(9).collect::<Vec<_>>().join(" "),
        "pool CloudEphemeral 2 2 0 2 2 2 4"
    );

    cluster.apply_strictly(&group("api", 2));
    kill(2);
    until("the new template", || nodes() == "api api");
    cluster.apply_strictly(&class("m2"));
    kill(2);
    until("a new machine", || machines().contains("m2"));
    cluster.restart_api(|| {});
    kill(1);
    until("the old machines to go", || !machines().contains("m1") && nodes() == "api api");
    cluster.await_reason(GROUP, "Ready", "2 of 2 nodes");

    // A resource that goes with its definition leaves its machines, and finds them again.
    let before = machines();
    cluster.kubectl("delete crd nodegroups.deckhouse.io --timeout 60s");
    bed.await_state("pool-nodegroup", "cancelled");
    cluster.install(&bed, &options);
    cluster.apply_strictly(&group("api", 2));
    cluster.await_reason(GROUP, "Ready", "2 of 2 nodes");
    assert_eq!(machines(), before);

    // The deletion goes by the last definition that was taken, and so still finds the machines.
    cluster.kubectl(
        r#"patch ng pool --type merge -p '{"spec": {"nodeType": "Static", "cloudInstances": null}}'"#,
    );
    cluster.await_reason(GROUP, "Invalid", "its 2 machines would be left behind");
    cluster.kubectl("delete ng pool --wait=false");
    kill(2);
    cluster.await_gone(GROUP);
    assert_eq!([machines().trim(), &nodes(), &cluster.kubectl("get deployments -A -o name")], ["[]", "", ""]);
    let log = bed.read("cloud.log");
    assert_eq!(
        [
            log.matches("create ").count(),
            log.matches("destroy ").count(),
            log.matches("cordoned=true").count()
        ],
        [4; 3]
    );
    assert_eq!(
        (bed.runs(), bed.events("pool-nodegroup", "run_redefined").len()),
        ("pool succeeded".into(), 4)
    );
    assert!(
        !cluster
            .kubectl("get configmap cluster-autoscaler-priority-expander -n kube-system -o yaml")
            .contains("pool")
    );
    assert_eq!(cluster.refused_calls(), [""; 0]);
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_name_that_the_store_has_in_one_cluster_is_only_taken_in_another_if_it_was_deleted() {
    let bed = Bed::new();
    let group = |name| {
        format!(
            "---\n{{apiVersion: deckhouse.io/v1, kind: NodeGroup, metadata: {{name: {name}}}, spec: {{nodeType: Static}}}}"
        )
    };
    for (reason, words) in [("Ready", ""), ("Blocked", "in another cluster")] {
        let cluster = Cluster::start(0);
        let _server = bed.serve(&cluster.install(&bed, "--watch nodegroups"));
        ["pool", "spare"].into_iter().for_each(|name| cluster.apply_strictly(&group(name)));
        cluster.await_reason(GROUP, reason, words);
        cluster.await_reason("ng spare", "Ready", "");
        cluster.kubectl("delete ng spare --timeout 60s");
    }
}

#[test]
#[ignore = "needs a Kubernetes control plane"]
fn a_machine_that_cannot_be_made_or_removed_shows_in_the_status_with_the_way_on() {
    let (cluster, bed) = (Cluster::start(0), Bed::new());
    bed.set_env("GROUP", "pool");
    bed.write(
        "cloud",
        &format!("[ $1 = list -o -e paid ] || {{ echo quota exceeded >&2; exit 1; }}\n{CLOUD}"),
    );
    bed.write("provider.yaml", PROVIDER);
    let options =
        format!("--watch nodegroups --instance-class TestInstanceClass --with provider.yaml {QUICKLY}");
    let _server = bed.serve(&cluster.install(&bed, &options));
    cluster.apply_strictly(&format!("{}\n---\n{}", class("m1"), group("web", 1)));
    let retry = "retry pool-nodegroup --member new-1";
    let status = cluster.await_reason(GROUP, "Waiting", retry);
    for field in ["lastMachineFailures", "error"] {
        assert!(status[field].to_string().contains("quota exceeded"), "{status}");
    }
    bed.write("paid", "");
    bed.ok(retry);
    let status = cluster.await_reason(GROUP, "Ready", "1 of 1 nodes");
    assert_eq!([&status["lastMachineFailures"], &status["error"]], [&json!([]), &json!("")]);

    // A destroy that cannot reach the machines fails, and the mended resource gets another.
    let zones = |zones: &str| {
        cluster.kubectl(&format!(r#"patch ng pool --type merge -p '{{"spec": {{"cloudInstances": {{"zones": {zones}, "minPerZone": 0}}}}}}'"#))
    };
    zones(r#"["other"]"#);
    cluster.await_reason(GROUP, "Waiting", "");
    cluster.kubectl("delete ng pool --wait=false");
    cluster.await_reason(GROUP, "Stopped", "unknown zone");
    zones("null");
    cluster.await_gone(GROUP);
    assert_eq!(
        (bed.read("cloud.log").matches("destroy ").count(), cluster.kubectl("get nodes -o name")),
        (1, String::new())
    );
}
