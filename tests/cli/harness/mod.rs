//! A [`Bed`] is one test's world: a folder, a store, a ledger, and the processes started in it.
//!
//! Definitions change that world with `act WORD` (see `bin/act`). A test stalls or breaks an act by its
//! ledger line, which is how it catches a run at an exact point without timing anything.

mod aws;
mod balancer;
mod clock;
mod cluster;
mod controller;
pub mod etcd;
mod ledger;
#[path = "../../beds/postgres.rs"]
mod postgres;
mod process;
mod recorded;
mod remote;
mod server;
#[path = "../../beds/sshd.rs"]
mod sshd;
mod status;
mod terminal;
mod web;
mod world;

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rand::{SeedableRng, rngs::StdRng};
pub use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

pub use self::{
    aws::{Aws, Mishap},
    balancer::{Balancer, get, get_from},
    cluster::Cluster,
    etcd::Etcd,
    postgres::{Database, PASSWORD, Relay},
    process::{Process, Said},
    recorded::from_recorded,
    server::{Api, Server, proposal},
    sshd::Sshd,
    status::{Status, column, text, time},
    terminal::Terminal,
    web::{Web, closed_port, read_request},
    world::{cloud, group, sync},
};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// Only a hang takes this long, however busy the machine is.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Each member is drained, patched and enabled. It is unhealthy while the file `ID.down` exists.
const ROLL: &str = r#"kind: rolling-update
params: {version: 2}
each:
  - {name: drain, run: act drain, release: act enable}
  - {name: patch, run: 'echo "$PARAM_VERSION" > "$MEMBER_ID.version"; act patch', undo: act revert}
health: {run: 'test ! -e "$MEMBER_ID.down"', interval: 50ms}
"#;

/// Text that starts on a line of its own loses the indentation that it has in the test.
pub fn unindent(text: &str) -> String {
    if text.starts_with('\n') { unindent::unindent(text) } else { text.into() }
}

pub fn seeded() -> StdRng {
    let seed = std::env::var("ROLLBOOK_TEST_SEED").map_or(rand::random(), |seed| seed.parse().unwrap());
    eprintln!("ROLLBOOK_TEST_SEED={seed}");
    StdRng::seed_from_u64(seed)
}

/// Waits until `check` holds.
#[track_caller]
pub fn until(what: &str, check: impl FnMut() -> bool) {
    within(PATIENCE, what, check);
}

#[track_caller]
pub fn within(patience: Duration, what: &str, mut check: impl FnMut() -> bool) {
    let start = Instant::now();
    while !check() {
        assert!(start.elapsed() < patience, "gave up waiting for {what}");
        thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

pub struct Bed {
    root: TempDir,
    env: RefCell<BTreeMap<String, String>>,
    /// The `--set` that goes with each file.
    settings: RefCell<BTreeMap<String, String>>,
}

impl Bed {
    pub fn new() -> Self {
        let bed = Self {
            root: tempfile::tempdir().unwrap(),
            env: RefCell::default(),
            settings: RefCell::default(),
        };
        for folder in ["stalled", "broken", "output"] {
            fs::create_dir(bed.path(folder)).unwrap();
        }
        let root = bed.root.path().to_str().unwrap();
        for name in ["BED", "HOME", "TMPDIR"] {
            bed.set_env(name, root);
        }
        bed.set_env("ROLLBOOK_STORE", &format!("{root}/store"));
        bed.set_env("PATH", &format!("{CHECKOUT}/tests/cli/harness/bin:{}", std::env::var("PATH").unwrap()));
        bed.set_env("USER", "tester");
        bed.set_env("TZ", "UTC");
        bed.set_env("AWS_EC2_METADATA_DISABLED", "true");
        bed
    }

    /// A bed whose `job.yaml` is this definition.
    pub fn with(definition: &str) -> Self {
        let bed = Self::new();
        bed.write("job.yaml", definition);
        bed
    }

    /// A bed whose `job.yaml` is a workflow with these fields.
    pub fn workflow(fields: &str) -> Self {
        Self::with(&format!("kind: workflow\n{}", unindent(fields)))
    }

    /// A bed whose `job.yaml` is [`ROLL`] with these further fields, `members` among them.
    pub fn roll(fields: &str) -> Self {
        let bed = Self::new();
        bed.write_roll("job.yaml", fields);
        bed
    }

    pub fn write_roll(&self, name: &str, fields: &str) {
        self.write(name, &format!("{ROLL}{}", unindent(fields)));
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    /// Writes a file in one step, through [`unindent`].
    pub fn write(&self, name: &str, text: &str) {
        let (path, draft) = (self.path(name), self.path("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, unindent(text)).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// A file's text, which is empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        self.write(name, "");
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Sets a variable for the processes that are started from now on.
    pub fn set_env(&self, name: &str, value: &str) {
        self.env.borrow_mut().insert(name.into(), value.into());
    }

    pub fn unset_env(&self, name: &str) {
        self.env.borrow_mut().remove(name);
    }

    /// Adds `--set SETTING` to each command that names this file from now on. `None` ends that.
    pub fn always_set(&self, file: &str, setting: Option<&str>) {
        let mut settings = self.settings.borrow_mut();
        settings.remove(file);
        settings.extend(setting.map(|setting| (file.into(), setting.into())));
    }

    /// The program with these arguments, which are split as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        // The variable lets the same tests try an installed program.
        let other = std::env::var("ROLLBOOK_TEST_PROGRAM");
        let mut command = self.program(other.as_deref().unwrap_or(env!("CARGO_BIN_EXE_rollbook")), arguments);
        if let Some(setting) = arguments.split(' ').find_map(|word| self.settings.borrow().get(word).cloned())
        {
            command.args(["--set", &setting]);
        }
        command
    }

    pub fn program(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(shlex::split(arguments).unwrap()).current_dir(self.root.path()).stdin(Stdio::null());
        command.env_clear().envs(self.env.borrow().iter());
        command
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::start(self, self.command(arguments))
    }

    /// Starts the program, and returns once it is held up in the act that writes `line`.
    #[track_caller]
    pub fn spawn_until(&self, arguments: &str, line: &str) -> Process {
        self.stall(line);
        let process = self.spawn(arguments);
        self.await_line(line);
        process
    }

    #[track_caller]
    pub fn exits(&self, code: i32, arguments: &str) -> Said {
        self.spawn(arguments).exits(code)
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Said {
        self.exits(0, arguments)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.ok(&format!("{arguments} --json")).json()
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        self.kill_everything();
        if thread::panicking() {
            let ledger = self.ledger();
            eprintln!("ledger, to its end: {}", ledger[ledger.len().saturating_sub(200)..].join(", "));
            process::show_recent_output(self);
        }
    }
}
