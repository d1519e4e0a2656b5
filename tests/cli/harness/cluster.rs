//! A real Kubernetes control plane on loopback, whose kubelet is a stand-in. See `tests/beds`.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::{Arc, Condvar, LazyLock, Mutex},
};

use serde_json::Value;

use super::{Bed, CHECKOUT, unindent, until};

/// Whether a test has a cluster of its own. With the shared one, at most two are up.
static IS_TAKEN: Mutex<bool> = Mutex::new(false);
static FREED: Condvar = Condvar::new();

pub struct Cluster {
    folder: PathBuf,
    /// Takes the cluster down when its input closes, which it does however the tests end.
    janitor: Child,
    is_private: bool,
}

impl Cluster {
    /// The cluster of all tests that keep to nodes, labels and namespaces of their own. It starts with no node.
    pub fn shared() -> &'static Arc<Self> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::up(0, false).into());
        &SHARED
    }

    /// A cluster for one test, with `node-1` to `node-N`. It waits until no other test has one.
    pub fn start(nodes: usize) -> Self {
        *FREED.wait_while(IS_TAKEN.lock().unwrap(), |is_taken| *is_taken).unwrap() = true;
        Self::up(nodes, true)
    }

    fn up(nodes: usize, is_private: bool) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", r#"read -r _; "$0" down "$1"; rm -rf "$1""#]).arg(script()).arg(&folder);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let cluster = Self { folder, janitor: janitor.spawn().unwrap(), is_private };
        cluster.control(&["up", "--nodes", &nodes.to_string()]);
        cluster.grant("rbac.yaml", "rollbook");
        cluster
    }

    /// Applies an example's rules, and gives the path of a kubeconfig for their service account.
    pub fn grant(&self, example: &str, account: &str) -> PathBuf {
        self.kubectl(&format!("apply -f '{CHECKOUT}/examples/kubernetes/{example}'"));
        self.kubeconfig_of(account)
    }

    /// The path of a kubeconfig for a service account in the namespace `rollbook`.
    pub fn kubeconfig_of(&self, account: &str) -> PathBuf {
        let mut config: Value = serde_json::from_slice(&fs::read(self.admin()).unwrap()).unwrap();
        let token = self.kubectl(&format!("create token {account} -n rollbook --duration 24h"));
        config["users"][0]["user"]["token"] = token.into();
        fs::write(self.folder.join(account), config.to_string()).unwrap();
        self.folder.join(account)
    }

    /// Has the bed's processes reach this cluster with the rights of `examples/kubernetes/rbac.yaml` alone.
    /// A command that plays the cloud finds an administrator's kubeconfig in `ADMIN_KUBECONFIG`.
    pub fn admit(&self, bed: &Bed) {
        bed.set_env("KUBECONFIG", self.kubeconfig().to_str().unwrap());
        bed.set_env("ADMIN_KUBECONFIG", self.admin().to_str().unwrap());
    }

    /// Runs kubectl as an administrator, and gives what it printed, trimmed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        output(&mut self.command(arguments), "")
    }

    /// Such as `get("pods -n shop")`.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        output(&mut self.command("apply --server-side --validate=false -f -"), &unindent(manifests));
    }

    /// Applies manifests as a user does, with every field checked against its schema.
    #[track_caller]
    pub fn apply_strictly(&self, manifests: &str) {
        output(&mut self.command("apply -f -"), manifests);
    }

    /// Waits until what `get` gives passes `check`.
    #[track_caller]
    pub fn await_get(&self, what: &str, check: impl Fn(&Value) -> bool) {
        until(&format!("a change in {what}"), || check(&self.get(what)));
    }

    /// The audit events of the calls that rollbook has made.
    pub fn calls(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap_or_default();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Kills the API server, and starts it again after `meanwhile`.
    pub fn restart_api(&self, meanwhile: impl FnOnce()) {
        self.control(&["stop-api"]);
        meanwhile();
        self.control(&["start-api"]);
    }

    /// kubectl as an administrator, with these arguments, which are split as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = isolated("kubectl".into());
        command.env("KUBECONFIG", self.admin()).env("HOME", &self.folder);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    /// The kubeconfig that [`Self::admit`] gives.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("rollbook")
    }

    fn admin(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    #[track_caller]
    fn control(&self, arguments: &[&str]) {
        output(isolated(script()).arg(arguments[0]).arg(&self.folder).args(&arguments[1..]), "");
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.janitor.wait();
        if self.is_private {
            *IS_TAKEN.lock().unwrap() = false;
            FREED.notify_one();
        }
    }
}

fn script() -> PathBuf {
    format!("{CHECKOUT}/tests/beds/control-plane").into()
}

fn isolated(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command
}

#[track_caller]
fn output(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}
