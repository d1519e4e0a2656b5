//! With a kubeconfig: `aws-auth`, drains, and the wait for nodes.

use std::net::TcpListener;

use super::*;

const THEIRS: &str = "# the operators\n- rolearn: arn:aws:iam::1:role/admin\n  groups: [system:masters]\n";

/// Plays the kubelets of an account's instances.
struct Nodes<'a> {
    account: &'a Account,
    cluster: Cluster,
}

impl<'a> Nodes<'a> {
    fn new(account: &'a Account) -> Self {
        let cluster = Cluster::start(0);
        cluster.admit(account);
        account.always_set("web.yaml", None);
        cluster.kubectl(&format!("apply -f '{CHECKOUT}/examples/aws/aws-auth-rbac.yaml'"));
        let server = cluster.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
        account.aws.set("cluster", json!({"endpoint": server}));
        Self { account, cluster }
    }

    fn join(&self, id: &str) {
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{id}")});
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("ip-{id}")}, "spec": spec});
        self.cluster.apply(&node.to_string());
    }

    /// Waits for an instance that is not among these, and gives its id.
    fn await_new(&self, known: &[String]) -> String {
        let new = || self.account.instance_ids().into_iter().find(|id| !known.contains(id));
        until("a new instance", || new().is_some());
        new().unwrap()
    }

    fn await_step(&self, step: &str) {
        self.account.await_status("web", step, |status| status.state() == "running" && status.mentions(step));
    }

    fn mapped(&self) -> String {
        text(&self.cluster.get("configmap aws-auth -n kube-system")["data"]["mapRoles"]).into()
    }

    fn is_cordoned(&self, id: &str) -> bool {
        self.cluster.get(&format!("node ip-{id}"))["spec"]["unschedulable"] == true
    }
}

#[test]
#[ignore = "needs moto and a Kubernetes control plane"]
fn nodes_are_admitted_awaited_and_drained_and_a_rollback_replaces_one_that_never_joins() {
    let account = Account::with_web();
    let nodes = Nodes::new(&account);
    let run = account.spawn("run web.yaml --id creation");
    nodes.await_step("ready");
    assert!(nodes.mapped().contains(&format!("arn:aws:iam::{}:role/prod-shop-web", account.aws.account)));
    assert_eq!(account.state("web"), "ReconcileModified");
    let mut known = account.instance_ids();
    known.iter().for_each(|id| nodes.join(id));
    run.exits(0).omits("Left out");
    let edited = json!({"data": {"mapRoles": format!("{THEIRS}{}", nodes.mapped())}});
    nodes.cluster.kubectl(&format!("patch configmap aws-auth -n kube-system -p '{edited}'"));
    assert_eq!(account.writes_of("run web.yaml"), [""; 0]);

    // A budget keeps each node's pod, and so each instance, until it is lifted.
    let old = known.clone();
    for id in &old {
        let spec = json!({"nodeName": format!("ip-{id}"), "containers": [{"name": "c", "image": "none"}]});
        let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": "web", "uid": "1", "controller": true});
        let metadata =
            json!({"name": id, "namespace": "default", "labels": {"app": "web"}, "ownerReferences": [owner]});
        nodes.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
        );
    }
    nodes.cluster.kubectl("create pdb web --selector app=web --min-available 2");
    nodes.cluster.await_get("pdb web", |budget| budget["status"]["currentHealthy"] == 2);
    account.use_image(1);
    let run = account.spawn("run web.yaml --id update");
    nodes.await_step("upgrade/drain");
    assert_eq!(old.iter().filter(|id| nodes.is_cordoned(id)).count(), 1);
    assert_eq!((account.instance_ids(), account.state("web")), (old.clone(), "InitUpgrade".into()));
    nodes.cluster.kubectl("delete pdb web");
    for _ in &old {
        known.push(nodes.await_new(&known));
        nodes.await_step("upgrade/health");
        let living = account.instance_ids();
        let left: Vec<&String> = old.iter().filter(|id| living.contains(id)).collect();
        assert_eq!(left.len(), 4 - known.len());
        assert_eq!(
            column(
                &list(&nodes.cluster.get("pods")["items"]).iter().map(|it| it["metadata"].clone()).collect(),
                "name"
            ),
            left
        );
        nodes.join(known.last().unwrap());
    }
    run.exits(0);
    assert_eq!(account.images(), [1, 1]);
    assert!(old.iter().all(|id| nodes.is_cordoned(id)), "a terminated instance's node takes pods again");

    account.use_image(2);
    let run = account.spawn("run web.yaml --id bad");
    known.push(nodes.await_new(&known));
    nodes.await_step("upgrade/health");
    assert_eq!(account.images(), [1, 2]);
    account.ok("rollback bad --yes");
    nodes.join(&nodes.await_new(&known));
    run.exits(1).says("rolled-back");
    assert_eq!(account.images(), [1, 1]);
    assert_eq!(account.instance_ids().iter().filter(|id| known.contains(id)).count(), 1);
    assert_eq!(account.status("bad").holds(), "");

    account.ok("destroy web.yaml --yes");
    assert_eq!(nodes.mapped(), THEIRS);
}

#[test]
#[ignore = "needs moto"]
fn neither_the_endpoint_that_aws_reports_nor_a_kubeconfigs_other_cluster_is_contacted() {
    let account = Account::with_web();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [reported, other] = listeners.each_ref().map(|it| format!("https://{}", it.local_addr().unwrap()));
    account.aws.set("cluster", json!({"endpoint": reported}));
    account.always_set("web.yaml", None);
    account
        .ok("run web.yaml")
        .says("nodes will not be drained or waited for, because there is no kubeconfig");
    account.ok("rollback web --yes");
    account.exits(3, "resume web").says("and its instances, undrained?");
    account.ok("cancel web");
    account.exits(1, "resume web");

    let config = json!({
        "current-context": "staging",
        "contexts": [{"name": "staging", "context": {"cluster": "prod", "user": "me"}}],
        "clusters": [{"name": "prod", "cluster": {"server": other}}],
        "users": [{"name": "me", "user": {"token": "none"}}],
    });
    account.write(".kube/config", &config.to_string());
    account.use_image(1);
    account.ok("plan web.yaml").says("context staging is for another cluster").omits("drain ");
    account.exits(1, "run web.yaml").says("2 instances would be replaced");
    account.ok("run web.yaml --set no_cluster=true").says("nodes will not be drained or waited for");
    assert_eq!(account.images(), [1, 1]);
    for listener in listeners {
        listener.set_nonblocking(true).unwrap();
        assert!(listener.accept().is_err());
    }

    account.write(".kube/config", "clusters: 3");
    account.exits(3, "run web.yaml").says("cannot use the kubeconfig");
}
