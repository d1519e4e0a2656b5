//! Another process on an embedded store. It is this test binary, run again with a role.

use std::path::Path;
use std::process::Stdio;

use rollbook_storage::{Embedded, Store, internal::Backend};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::support::*;

pub struct Other {
    pub process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Other {
    /// Returns once the process has opened the store and created the run `run`.
    pub async fn start(dir: &Path, role: &str, run: &str) -> Other {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "other::other_process", "--ignored", "--nocapture"])
            .envs([("STORE_TEST_ROLE", role), ("STORE_TEST_RUN", run)])
            .current_dir(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut other = Other { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        assert_eq!(other.hear().await.as_deref(), Some("ready"));
        other
    }

    pub async fn hear(&mut self) -> Option<String> {
        loop {
            if let Some((_, said)) = soon(self.lines.next_line()).await.unwrap()?.split_once("said: ") {
                return Some(said.to_owned());
            }
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().unwrap() as i32).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }
}

#[tokio::test]
#[ignore = "the other process of the tests that have several"]
async fn other_process() {
    let (Ok(role), Ok(run)) = (std::env::var("STORE_TEST_ROLE"), std::env::var("STORE_TEST_RUN")) else {
        return;
    };
    let store = Embedded::open(Path::new("."), "other").await.unwrap();
    let lease = store.create(&id(&run), "other", commit(0, &["0"])).await.unwrap();
    let _oversize_is_not_fatal = tokio::signal::unix::signal(Signal::XFSZ.as_raw().into()).unwrap();
    let limit_files = |current| setrlimit(Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    if role == "fail a write" {
        limit_files(Some(1 << 20));
        assert!(store.append(&lease, commit(1, &[&"x".repeat(2 << 20)])).await.is_err());
        limit_files(Some(0));
        let error = store.release(&lease).await.unwrap_err().to_string();
        assert!(error.contains("cannot write") && error.contains("00000001.log"), "{error}");
        limit_files(None);
    }
    println!("said: ready");
    if role == "append" {
        for n in 1.. {
            store.append(&lease, commit(n, &[&n.to_string()])).await.unwrap();
            println!("said: {n}");
        }
    }
    if role == "keep stopping" {
        loop {
            kill_process(rustix::process::getpid(), Signal::STOP).unwrap();
            std::thread::yield_now();
        }
    }
    if role == "reopen" {
        store.close().await;
        loop {
            open(Path::new(".")).await.close().await;
        }
    }
    tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
}
