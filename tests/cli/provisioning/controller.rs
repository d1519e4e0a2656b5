//! `serve --watch instancegroups`, on a control plane of each test's own and under the printed RBAC rules alone.

use std::{sync::Arc, time::Duration};

use rand::RngExt;

use super::{fleet::Fleet, *};

const WEB: &str = "ig web -n shop";
const LOCK: &str = "instancemgr.keikoproj.io/lock-upgrades";

/// A fleet in the namespace `shop` whose cluster has the controller's manifests, with the arguments for `serve`.
pub(super) fn installed(options: &str) -> (Fleet, String) {
    let fleet = Fleet::on(Arc::new(Cluster::start(0)), "shop");
    let arguments = fleet.cluster.install(&fleet, &format!("--watch instancegroups {options}"));
    (fleet, arguments)
}

impl Fleet {
    pub(super) fn apply(&self, file: &str) {
        self.cluster.apply_strictly(&self.read(file));
    }

    /// Restricts the image to the one with this number.
    fn default_image(&self, number: usize) {
        let defaults = json!({"spec": {"eks": {"configuration": {"image": self.aws.images[number]}}}});
        let data = json!({"boundaries": "restricted: [spec.eks.configuration.image]", "defaults": defaults.to_string()});
        let metadata = json!({"name": "instance-manager", "namespace": "default"});
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        self.cluster.apply_strictly(&config_map.to_string());
    }

    /// Waits until the controller has read the group `web` several times more.
    fn await_passes(&self) {
        let is_read = |call: &&Value| call["verb"] == "get" && call["objectRef"]["name"] == "web";
        let reads = || self.cluster.calls().iter().filter(is_read).count();
        let before = reads();
        until("further passes", || reads() > before + 3);
    }

    /// Runs the command at the end of a resource's message.
    fn follow_message(&self, status: &Value) {
        let message = text(&status["conditions"][0]["message"]);
        match (message.rsplit_once("rollbook "), message.rsplit_once("kubectl ")) {
            (_, Some((_, arguments))) => {
                drop(self.cluster.kubectl(&arguments.replace("$(date +%s)", "again")))
            }
            (arguments, None) => drop(self.ok(arguments.unwrap().1)),
        }
    }
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn a_group_is_applied_rolled_locked_and_deleted_through_ten_kills_and_a_restart_of_the_api_server() {
    let (fleet, arguments) = installed("");
    let (cluster, mut rng) = (&fleet.cluster, seeded());
    let mut server = fleet.serve(&arguments);
    let mut kill = |times| {
        for _ in 0..times {
            std::thread::sleep(Duration::from_millis(rng.random_range(0..1500)));
            server.restart();
        }
    };
    // The pod shows that the API server, and the namespace's security level, take the workload.
    cluster.await_get("pods -n rollbook", |pods| pods["items"][0]["metadata"]["name"] == "rollbook-0");

    fleet.apply("web.yaml");
    kill(3);
    fleet.kubectl("wait ig web --for condition=Ready --timeout 180s");
    fleet.assert_one_of_each();
    let table = fleet.kubectl("get ig --no-headers");
    assert_eq!(
        table.split_whitespace().take(9).collect::<Vec<_>>().join(" "),
        "web Ready 2 4 prod-shop-web eks rollingUpdate normal Ready"
    );
    let status = cluster.await_reason(WEB, "Ready", "in service");
    assert_eq!(
        status["nodesInstanceRoleArn"],
        format!("arn:aws:iam::{}:role/prod-shop-web", fleet.aws.account)
    );
    assert_eq!(
        [&status["activeLaunchTemplateName"], &status["latestTemplateVersion"]],
        ["prod-shop-web", "1"]
    );
    fleet.undrained();
    fleet.place("app", &fleet.instance_ids()[0], json!({}));

    fleet.use_image(1);
    fleet.apply("web.yaml");
    kill(2);
    until("a replacement", || fleet.images().contains(&1));
    fleet.restart_api();
    kill(2);
    cluster.await_reason(WEB, "Ready", "");
    assert_eq!(fleet.images(), [1, 1]);
    fleet.assert_kept(1);

    fleet.edit(json!({"metadata": {"annotations": {LOCK: "true"}}}));
    fleet.use_image(2);
    fleet.apply("web.yaml");
    kill(1);
    assert_eq!(cluster.await_reason(WEB, "Locked", "")["currentState"], "Locked");
    assert_eq!(fleet.images(), [1, 1]);
    let described = fleet.kubectl("describe ig web");
    for reason in ["InstanceGroupNodesReady", "Reconciling", "Locked"] {
        assert!(described.split_once("Events:").unwrap().1.contains(reason), "{described}");
    }

    // This drops the finalizer, and makes no new generation.
    fleet.kubectl(&format!("replace -f {}", fleet.path("web.yaml").display()));
    cluster.await_get(WEB, |group| group["metadata"]["finalizers"][0].is_string());
    fleet.kubectl("delete ig web --wait=false");
    kill(2);
    cluster.await_gone(WEB);
    fleet.assert_empty();
    fleet.assert_kept(0);
    assert!(!fleet.is_mapped(&fleet.own()));
    assert_eq!(fleet.runs(), ["web succeeded"; 4].join(", "));
    assert_eq!(cluster.refused_calls(), [""; 0]);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn two_servers_make_one_run_of_each_change_and_the_next_waits_for_the_node_under_way() {
    let (fleet, arguments) = installed("--namespace shop --check-every 1s");
    let (cluster, _servers) = (&fleet.cluster, [fleet.serve(&arguments), fleet.serve(&arguments)]);
    fleet.apply("web.yaml");
    cluster.await_reason(WEB, "Ready", "");
    fleet.undrained();

    // Neither an annotation that means nothing nor a quiet check writes anything.
    fleet.kubectl("annotate ig web team=shop");
    fleet.aws.forget_calls();
    let (history, writes) = (fleet.ok("store export").stdout, cluster.writes());
    fleet.await_passes();
    assert_eq!(
        (fleet.ok("store export").stdout == history, cluster.writes(), fleet.writes().len()),
        (true, writes, 0)
    );

    fleet.kubectl("annotate ig web instancemgr.keikoproj.io/lock-upgrade=true");
    until("a warning", || {
        fleet.kubectl("get events --field-selector reason=NoEffect").contains("lock-upgrades")
    });

    let first = fleet.instance_ids()[0].clone();
    fleet.pin(&first);
    fleet.use_image(1);
    fleet.apply("web.yaml");
    cluster.await_reason(WEB, "Reconciling", &format!("upgrade/drain of {first}"));
    fleet.use_image(2);
    fleet.apply("web.yaml");
    cluster.await_reason(WEB, "Reconciling", "has finished the members under way");
    assert!(fleet.instance_ids().contains(&first));
    fleet.kubectl("delete pdb db");
    cluster.await_reason(WEB, "Ready", "");
    assert_eq!(fleet.images(), [2, 2]);
    fleet.assert_kept(1);
    assert_eq!(fleet.runs(), "web succeeded, web cancelled, web succeeded");

    let resize = json!({"AutoScalingGroupName": fleet.own(), "MaxSize": 9});
    fleet.aws.ask("autoscaling", "update_auto_scaling_group", resize);
    until("the drift to be mended", || fleet.group()["MaxSize"] == 4);
    cluster.await_reason(WEB, "Ready", "");

    // A question is shown with its command, and a person's no is final until they ask again.
    fleet.resize(0, 0);
    fleet.apply("web.yaml");
    let status = cluster.await_reason(WEB, "Waiting", "Remove every instance");
    fleet.ok(&format!("reject {}", text(&status["run"])));
    let status = cluster.await_reason(WEB, "Stopped", "has ended: failed");
    fleet.ok("store prune --older-than 0s");
    fleet.await_passes();
    assert_eq!((fleet.runs(), fleet.images()), (String::new(), vec![2, 2]));
    fleet.follow_message(&status);
    fleet.follow_message(&cluster.await_reason(WEB, "Waiting", "Remove every instance"));
    assert_eq!(cluster.await_reason(WEB, "Ready", "")["currentMax"], 0);
    assert_eq!((fleet.runs(), fleet.images()), ("web succeeded".into(), vec![]));

    // Servers differ while they are being replaced. The newest one's setting counts, and the others leave it so.
    let _newest = fleet.serve(&format!("{arguments} --set ready_timeout=30m"));
    until("a run for the setting", || fleet.runs() == "web succeeded, web succeeded");
    (0..3).for_each(|_| fleet.await_passes());
    assert_eq!(fleet.runs(), "web succeeded, web succeeded");
    assert_eq!(cluster.refused_calls(), [""; 0]);
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn the_defaults_bind_every_group_and_only_a_groups_own_deletion_destroys_it() {
    let (fleet, arguments) = installed("--config-namespace default");
    let (cluster, mut server) = (&fleet.cluster, fleet.serve(&arguments));
    fleet.default_image(0);
    let hostile = "{{ env \"HOME\" }} {% raw %} $(touch pwned) `touch pwned`";
    fleet.resize(1, 2);
    fleet.use_image(2);
    fleet.configure(json!({"tags": {"note": hostile}}));
    fleet.write("api.yaml", &fleet.read("web.yaml").replace("\"web\"", "\"api\""));
    fleet.write(
        "bad.yaml",
        &fleet.read("web.yaml").replace("\"web\"", "\"bad\"").replace("\"minSize\":1", "\"minSize\":3"),
    );
    // A ConfigMap of the same name in the user's own namespace is nothing to the controller.
    fleet.kubectl("create configmap instance-manager --from-literal boundaries={}");
    ["bad.yaml", "web.yaml", "api.yaml"].into_iter().for_each(|file| fleet.apply(file));
    let await_both =
        |reason, words| [WEB, "ig api -n shop"].map(|group| cluster.await_reason(group, reason, words));
    await_both("Ready", "");
    let status = cluster.await_reason(
        "ig bad -n shop",
        "Invalid",
        "`spec.eks.minSize` is 3, which is above `maxSize`",
    );
    assert_eq!(status["currentState"], "Error");
    assert_eq!((fleet.images(), tags(&fleet.groups()[0])["note"]), (vec![0, 0], hostile));
    assert!(!fleet.path("pwned").exists());

    let template =
        "{apiVersion: example.com/v1, kind: Upgrade, metadata: {name: up, namespace: kube-system}}";
    let crd = json!({"crdName": "upgrades", "spec": template, "statusJSONPath": ".s", "statusSuccessString": "y", "statusFailureString": "n"});
    let patch = |patch: Value| fleet.kubectl(&format!("patch ig bad --type merge -p '{patch}'"));
    patch(json!({"spec": {"eks": {"minSize": 1}, "strategy": {"type": "crd", "crd": crd}}}));
    cluster.await_reason("ig bad -n shop", "Invalid", "may only name `shop`");
    patch(json!({"spec": {"strategy": null, "eks": {"configuration": {"subnets": ["nowhere"]}}}}));
    cluster.await_reason("ig bad -n shop", "Blocked", "no subnet named nowhere");
    fleet.kubectl("delete ig bad --timeout 60s");

    // A new default reaches one group at a time.
    fleet.undrained();
    fleet
        .instance_ids()
        .iter()
        .for_each(|id| fleet.place(id, id, json!({"metadata": {"labels": {"app": "db"}}})));
    fleet.kubectl("create pdb db --selector app=db --min-available 2");
    fleet.default_image(1);
    until("one group to queue", || fleet.kubectl("get ig").contains("Queued"));
    // The second stays behind the first if a person stops that.
    let is_web_first = fleet.kubectl("get ig api").contains("Queued");
    let [first, second] = if is_web_first { ["web", "api"] } else { ["api", "web"] };
    let await_one = |name, reason, words| cluster.await_reason(&format!("ig {name} -n shop"), reason, words);
    await_one(first, "Reconciling", "");
    fleet.ok(&format!("cancel {first}"));
    let stopped = await_one(first, "Stopped", "cancelled");
    fleet.kubectl("delete pdb db");
    server.restart();
    fleet.kubectl(&format!(
        "patch ig {second} --subresource status --type merge -p '{{\"status\": {{\"conditions\": []}}}}'"
    ));
    fleet.kubectl(&format!("annotate ig {second} team=shop"));
    await_one(second, "Queued", &format!("has not yet succeeded in InstanceGroup shop/{first}"));
    assert_eq!(fleet.runs().matches(',').count(), 2);
    fleet.follow_message(&stopped);
    until("the new image", || fleet.images() == [1, 1]);
    await_both("Ready", "");
    fleet.assert_kept(1);

    // Neither another cluster's name nor the loss of the boundaries is acted on.
    fleet.configure(json!({"clusterName": "other"}));
    fleet.apply("web.yaml");
    cluster.await_reason(WEB, "Invalid", "would be left behind");
    cluster.kubectl("delete configmap instance-manager");
    await_both("Invalid", "the ConfigMap default/instance-manager is gone");
    fleet.kubectl("delete ig web --timeout 180s");
    assert_eq!((fleet.images(), &fleet.group()["AutoScalingGroupName"]), (vec![1], &json!("prod-shop-api")));

    fleet.default_image(1);
    cluster.await_reason("ig api -n shop", "Ready", "");
    cluster.kubectl("annotate namespace shop instancemgr.keikoproj.io/config-excluded=true");
    until("the group's own image", || fleet.images() == [2] && fleet.runs().ends_with("succeeded"));
    cluster.await_reason("ig api -n shop", "Ready", "");

    // A person who cuts the deletion of the type short gets the resource back with it, half deleted.
    let (before, runs) = (fleet.inventory(), fleet.runs());
    server.process().signal(Signal::STOP);
    let definition = "crd instancegroups.instancemgr.keikoproj.io";
    cluster.kubectl(&format!("delete {definition} --wait=false"));
    cluster.await_get("ig api -n shop", |group| group["metadata"]["deletionTimestamp"].is_string());
    let second = chrono::Utc::now().timestamp();
    cluster
        .kubectl(&format!("patch {definition} --type merge -p '{{\"metadata\": {{\"finalizers\": null}}}}'"));
    cluster.await_gone(definition);
    until("the next second", || chrono::Utc::now().timestamp() > second);
    cluster.install(&fleet, "--watch instancegroups --config-namespace default");
    assert_eq!(fleet.kubectl("get ig -o name"), "instancegroup.instancemgr.keikoproj.io/api");
    server.restart();
    cluster.await_gone("ig api -n shop");
    assert_eq!((fleet.inventory(), fleet.runs()), (before, runs));

    fleet.apply("api.yaml");
    cluster.await_reason("ig api -n shop", "Ready", "");
    let (before, runs) = (fleet.inventory(), fleet.runs());
    cluster.kubectl("delete crd instancegroups.instancemgr.keikoproj.io --timeout 60s");
    server.restart();
    server.process().await_words("still trying");
    assert_eq!((fleet.inventory(), fleet.runs()), (before, runs));
}

/// With `ROLLBOOK_TEST_RESOURCES=N` it has that many of each kind, and prints the share of a core that they cost.
#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn resources_at_rest_cost_no_writes() {
    let count: Option<usize> = std::env::var("ROLLBOOK_TEST_RESOURCES").ok().map(|it| it.parse().unwrap());
    let (account, cluster) = (Account::with_web(), Cluster::start(0));
    let often = if count.is_some() { "" } else { "--check-every 2s" };
    let arguments = cluster.install(&account, &format!("--set no_cluster=true {often}"));
    let server = account.serve(&arguments);
    account.resize(0, 1);
    account.edit(json!({"metadata": {"namespace": "default"}}));
    let groups = (0..count.unwrap_or(3)).map(|number| {
        let labels = format!("{{node.deckhouse.io/group: g{number}}}");
        format!(
            "---\n{}\n---\n{{apiVersion: deckhouse.io/v1, kind: NodeGroup, metadata: {{name: g{number}}}, spec: {{nodeType: Static}}}}\n\
             ---\n{{apiVersion: v1, kind: Node, metadata: {{name: n{number}, labels: {labels}}}}}\n",
            account.read("web.yaml").replace("\"web\"", &format!("\"g{number}\""))
        )
    });
    cluster.apply(&groups.collect::<String>());
    cluster.kubectl("wait ig,ng --all --for condition=Ready --timeout 1200s");

    // Each node group has a new epoch every four hours, and writes that to its nodes.
    let epochs = || {
        Vec::from_iter(
            list(&cluster.get("nodes")["items"]).iter().map(|it| it["metadata"]["annotations"].clone()),
        )
    };
    let checks = || account.aws.calls().iter().filter(|call| call["action"] == "eks:DescribeCluster").count();
    let state = || (epochs(), account.ok("store export").stdout, cluster.writes(), account.writes().len());
    until("a round of checks that writes nothing", || {
        let (before, checked) = (state(), checks());
        until("further checks", || count.is_some() || checks() > checked + 6);
        let after = state();
        before.0 == after.0 && (before == after || panic!("something was written"))
    });
    if count.is_some() {
        let (span, before, ticks) = (Duration::from_secs(660), state(), server.process().processor_ticks());
        std::thread::sleep(span);
        let (share, after) =
            ((server.process().processor_ticks() - ticks) as f64 / span.as_secs_f64(), state());
        let renewed = before.0.iter().zip(&after.0).filter(|(before, after)| before != after).count();
        println!(
            "{share:.2}% of a core; {} writes to the cluster, for {renewed} new epochs",
            after.2 - before.2
        );
    }
}
