//! A folder with a spool, a host on it, and engines to kill.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rollbook_engine::Period;
use rollbook_providers::Host;
use rollbook_workflows::{
    definition::Command,
    effect::{Channel, Effect, Outcome, Output, Request, Target, Work},
};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;
use tokio::process::Child;
use tokio_util::sync::CancellationToken;

/// A shell function that waits for a file, or for its test's folder to be removed.
const AWAIT: &str = r#"await() { until [ -e "$1" ]; do [ -d "$PWD" ] || exit; sleep 0.02; done; }; "#;

pub struct Bed {
    pub host: Host,
    pub secrets: BTreeMap<String, String>,
    pub stop: CancellationToken,
    pub folder: TempDir,
}

impl Bed {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            host: host_in(folder.path()),
            secrets: BTreeMap::new(),
            stop: CancellationToken::new(),
            folder,
        }
    }

    pub fn with_secret(value: &str) -> Self {
        Self { secrets: [("TOKEN".into(), value.into())].into(), ..Self::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn effect(&self, work: Work) -> Effect {
        Effect {
            folder: self.folder.path().into(),
            secrets: self.secrets.clone(),
            sensitive: Vec::new(),
            private_copy: None,
            accounts: Default::default(),
            work,
        }
    }

    pub async fn perform(&self, work: Work) -> Outcome {
        let ticket = format!("{:x}", rand::random::<u64>());
        self.host.perform(&ticket, self.effect(work), self.stop.clone()).await
    }

    pub async fn change(&self, request: Request) -> Outcome {
        self.perform(Work::Change(request)).await
    }

    pub async fn change_as(&self, ticket: &str, request: Request) -> Outcome {
        self.host.perform(ticket, self.effect(Work::Change(request)), self.stop.clone()).await
    }

    pub async fn inherit(&self, ticket: &str) -> Outcome {
        self.inherit_from(self.host.site(), ticket).await
    }

    pub async fn inherit_from(&self, site: &str, ticket: &str) -> Outcome {
        self.host.look_up(ticket, site, Channel::Command, self.stop.clone()).await
    }

    /// Stops `work` once it has written a line to `file`.
    pub async fn stop_at(&self, file: &str, work: impl Future<Output = Outcome>) -> Outcome {
        let stop = async {
            self.line(file).await;
            self.stop.cancel();
        };
        tokio::join!(work, stop).0
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Waits for a command to write a line to a file.
    pub async fn line(&self, name: &str) -> String {
        until(|| self.read(name).ends_with('\n')).await;
        self.read(name).trim().into()
    }

    pub async fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.line(name).await.parse().unwrap()).unwrap()
    }

    pub fn spool_text(&self) -> String {
        let files = fs::read_dir(self.path("spool")).unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap_or_default()).collect()
    }

    /// Starts another engine on this spool, which runs `script` under the tickets `t0`, `t1` and so on.
    pub fn engine(&self, kind: &str, count: usize, timeout: &str, script: &str) -> Engine {
        self.engine_after("", kind, count, timeout, script)
    }

    /// Like [`Self::engine`], in a shell that runs `setup` first.
    pub fn engine_after(&self, setup: &str, kind: &str, count: usize, timeout: &str, script: &str) -> Engine {
        let mut command = tokio::process::Command::new("/bin/sh");
        command.args(["-c", &format!("{setup}\nexec \"$@\""), "sh"]).arg(std::env::current_exe().unwrap());
        command.args(["__engine", kind, &count.to_string(), timeout, script]).current_dir(self.folder.path());
        command.process_group(0).kill_on_drop(true).stdout(Stdio::piped()).stderr(Stdio::piped());
        Engine(command.spawn().unwrap())
    }
}

pub fn host_in(folder: &Path) -> Host {
    Host::new(folder.join("spool"), std::env::current_exe().unwrap()).unwrap()
}

pub struct Engine(Child);

impl Engine {
    /// Kills the engine's whole process group, and waits until nobody holds its output open.
    pub async fn kill(self) {
        let group = Pid::from_raw(self.0.id().unwrap().cast_signed()).unwrap();
        kill_process_group(group, Signal::KILL).unwrap();
        self.outcomes().await;
    }

    pub async fn outcomes(self) -> Vec<String> {
        let output = self.0.wait_with_output().await.unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
    }
}

pub fn request(target: Target) -> Request {
    Request { target, env: BTreeMap::new(), timeout: Period::seconds(100) }
}

pub fn script(text: &str) -> String {
    format!("{AWAIT}{text}")
}

pub fn shell(text: &str) -> Request {
    request(Target::Local { command: Command::Shell(script(text)), stdin: None })
}

pub fn within(timeout: &str, request: Request) -> Request {
    Request { timeout: timeout.parse().unwrap(), ..request }
}

pub fn printed(stdout: &str, stderr: &str) -> Output {
    Output { stdout: stdout.into(), stderr: stderr.into() }
}

pub fn done(stdout: &str) -> Outcome {
    Outcome::Done(printed(stdout, ""))
}

pub fn exited(status: i32, output: Output) -> Outcome {
    Outcome::Failed { error: format!("exit status {status}"), code: Some(status), output }
}

#[track_caller]
pub fn assert_failed(outcome: &Outcome, cause: &str) {
    assert!(matches!(outcome, Outcome::Failed { error, .. } if error.contains(cause)), "{outcome:?}");
}

#[track_caller]
pub fn assert_unknown(outcome: &Outcome, by_interruption: bool) {
    assert!(
        matches!(outcome, Outcome::Unknown { interrupted, .. } if *interrupted == by_interruption),
        "{outcome:?}"
    );
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// A zombie process does not count as running.
pub fn runs(pid: Pid) -> bool {
    let id = pid.as_raw_nonzero().to_string();
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", &id]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

pub async fn kill(pid: Pid) {
    kill_process(pid, Signal::KILL).unwrap();
    until(|| !runs(pid)).await;
}
