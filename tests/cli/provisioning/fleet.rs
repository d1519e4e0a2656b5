//! An account whose instances join a cluster by themselves, if a real one would.

use std::{
    sync::{
        Arc, LazyLock, Mutex,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::*;

/// What has befallen the nodes, as seen from outside.
#[derive(Debug, Default)]
struct Record {
    /// How many were Ready and uncordoned at each look.
    serving: Vec<usize>,
    /// The instances that ended, or lost their admission, while their node was open or had pods.
    undrained: Vec<String>,
}

pub(super) struct Fleet {
    account: Account,
    pub cluster: Arc<Cluster>,
    /// The namespace of its group and its pods, and the value of its nodes' label `fleet`.
    pub name: &'static str,
    record: Arc<Mutex<Record>>,
    /// Ends the thread when it is dropped.
    watcher: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Deref for Fleet {
    type Target = Account;

    fn deref(&self) -> &Account {
        &self.account
    }
}

pub fn cluster() -> &'static Arc<Cluster> {
    static CLUSTER: LazyLock<&Arc<Cluster>> = LazyLock::new(|| {
        Cluster::shared().kubectl(&format!("apply -f '{CHECKOUT}/examples/aws/aws-auth-rbac.yaml'"));
        Cluster::shared()
    });
    &CLUSTER
}

fn aws_auth(cluster: &Cluster) -> String {
    cluster.kubectl("get configmap aws-auth -n kube-system --ignore-not-found -o jsonpath={.data.mapRoles}")
}

fn pods_on(cluster: &Cluster, fleet: &str, node: &str) -> String {
    cluster.kubectl(&format!("get pods -n {fleet} --field-selector spec.nodeName={node} -o name"))
}

/// Gives a node to each instance whose kubelet runs and whose role is admitted, and takes the others' nodes away.
fn look(aws: &Aws, cluster: &Cluster, fleet: &str, record: &mut Record) {
    let (boots, mapped) = (aws.boots(), aws_auth(cluster));
    let is_mapped = |boot: &Value| {
        boot["role"].as_str().is_some_and(|role| mapped.split(['"', ' ', '\n']).any(|it| it == role))
    };
    let joins = |boot: &&Value| {
        boot["fault"].is_null()
            && (boot["has_access_entry"] == true || boot["reads_aws_auth"] == true && is_mapped(boot))
    };
    let mut joined: Vec<&str> = boots.iter().filter(joins).map(|boot| text(&boot["id"])).collect();
    let mut serving = 0;
    for node in list(&cluster.get(&format!("nodes -l fleet={fleet}"))["items"]) {
        let (id, is_open) = (text(&node["metadata"]["name"]), node["spec"]["unschedulable"] != true);
        if joined.extract_if(.., |it| *it == id).count() > 0 {
            serving += usize::from(is_open && node["status"]["conditions"][0]["status"] == "True");
            continue;
        }
        if is_open || !pods_on(cluster, fleet, id).is_empty() {
            record.undrained.push(id.into());
        }
        cluster.kubectl(&format!("delete node {id}"));
    }
    record.serving.push(serving);
    for id in joined {
        let metadata = json!({"name": id, "labels": {"fleet": fleet}});
        let spec = json!({"providerID": format!("aws:///eu-west-1a/{id}")});
        cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec}).to_string(),
        );
    }
}

impl Fleet {
    /// With `web.yaml` for two instances, which has not been run.
    pub fn new(name: &'static str) -> Self {
        Self::on(cluster().clone(), name)
    }

    /// The same, on a cluster that may be the test's own.
    pub fn on(cluster: Arc<Cluster>, name: &'static str) -> Self {
        let account = Account::new();
        account.define(name, "web");
        account.always_set("web.yaml", None);
        cluster.admit(&account);
        let server = cluster.kubectl("config view -o jsonpath={.clusters[0].cluster.server}");
        account.aws.set("cluster", json!({"endpoint": server}));
        cluster.kubectl(&format!("create namespace {name}"));
        let metadata = json!({"name": "default", "namespace": name});
        cluster
            .apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}).to_string());

        let (record, (stop, stopped)) = (Arc::<Mutex<Record>>::default(), mpsc::channel());
        let (aws, joined, shared) = (account.aws.clone(), cluster.clone(), record.clone());
        let watcher = thread::spawn(move || {
            while stopped.recv_timeout(Duration::from_millis(500)) == Err(RecvTimeoutError::Timeout) {
                look(&aws, &joined, name, &mut shared.lock().unwrap());
            }
        });
        Self { account, cluster, name, record, watcher: Some((stop, watcher)) }
    }

    /// The same, with this many instances in service.
    pub fn running(name: &'static str, size: usize) -> Self {
        let fleet = Self::new(name);
        fleet.resize(size, 6);
        fleet.start();
        fleet
    }

    /// Runs `web.yaml`, and begins the record when its nodes are there.
    pub fn start(&self) {
        self.ok("run web.yaml --id creation");
        self.take_record();
        self.aws.forget_calls();
    }

    fn take_record(&self) -> Record {
        let looks = || self.record.lock().unwrap().serving.len();
        let before = looks();
        until("a whole look at the nodes", || looks() > before + 1);
        std::mem::take(&mut self.record.lock().unwrap())
    }

    /// Since the last such check, at least so many nodes were always in service, and none went undrained.
    #[track_caller]
    pub fn assert_kept(&self, least: usize) {
        let record = self.take_record();
        assert!(record.undrained.is_empty() && record.serving.iter().all(|it| *it >= least), "{record:?}");
    }

    /// How many nodes went undrained since the last check.
    pub fn undrained(&self) -> usize {
        self.take_record().undrained.len()
    }

    #[track_caller]
    pub fn await_serving(&self, count: usize) {
        until("nodes to be in service", || self.record.lock().unwrap().serving.last() == Some(&count));
    }

    /// Kills the API server and starts it again. No node comes or goes meanwhile.
    pub fn restart_api(&self) {
        let _no_looks = self.record.lock().unwrap();
        self.cluster.restart_api(|| {});
    }

    /// The name of the group's own role, instance profile and scaling group.
    pub fn own(&self) -> String {
        format!("prod-{}-web", self.name)
    }

    pub fn is_mapped(&self, role: &str) -> bool {
        aws_auth(&self.cluster).contains(&format!("::{}:role/{role}", self.aws.account))
    }

    pub fn kubectl(&self, arguments: &str) -> String {
        self.cluster.kubectl(&format!("-n {} {arguments}", self.name))
    }

    /// Puts a pod on an instance's node. Its controller is not in this cluster, and so makes no other.
    pub fn place(&self, pod: &str, instance: &str, patch: Value) {
        let owner = json!({"apiVersion": "example.com/v1", "kind": "App", "name": pod, "uid": pod, "controller": true});
        let metadata =
            json!({"name": pod, "namespace": self.name, "labels": {"app": pod}, "ownerReferences": [owner]});
        let spec = json!({"nodeName": instance, "containers": [{"name": "c", "image": "none"}]});
        let mut object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        merge(&mut object, patch);
        self.cluster.apply(&object.to_string());
    }

    /// Puts the pod `db`, which the disruption budget `db` keeps in place, on an instance's node.
    pub fn pin(&self, instance: &str) {
        self.place("db", instance, json!({}));
        self.kubectl("create pdb db --selector app=db --min-available 1");
        self.cluster.await_get(&format!("pdb db -n {}", self.name), |it| it["status"]["currentHealthy"] == 1);
    }

    /// Gives rollbook a kubeconfig whose current context is another cluster's. These further contexts are for the right one.
    pub fn misdirect(&self, right: &[&str]) {
        let mut config: Value =
            serde_json::from_slice(&std::fs::read(self.cluster.kubeconfig()).unwrap()).unwrap();
        let context = config["contexts"][0]["context"].clone();
        let wrong = json!({"name": "dev", "context": {"cluster": "dev", "user": context["user"]}});
        config["contexts"] =
            right.iter().map(|name| json!({"name": name, "context": context})).chain([wrong]).collect();
        config["clusters"] =
            json!([config["clusters"][0], {"name": "dev", "cluster": {"server": "https://127.0.0.1:1"}}]);
        config["current-context"] = "dev".into();
        self.write("kubeconfig", &config.to_string());
        self.set_env("KUBECONFIG", self.path("kubeconfig").to_str().unwrap());
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        let (stop, watcher) = self.watcher.take().unwrap();
        drop(stop);
        assert!(watcher.join().is_ok() || thread::panicking());
        let _ = self.cluster.command(&format!("delete nodes -l fleet={}", self.name)).output();
    }
}
