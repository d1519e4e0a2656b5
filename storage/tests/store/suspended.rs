//! A process that is stopped, as by Ctrl-Z, while it holds an embedded store or drives a run.

#![cfg(target_os = "linux")]

use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use rollbook_storage::{
    Embedded, Error, Store,
    internal::{self, Backend, Until},
};
use rustix::process::Signal;
use tempfile::tempdir;

use crate::other::Other;
use crate::support::*;

/// Returns once every thread of the process is stopped.
async fn until_stopped(other: &Other) {
    let is_stopped = |task: fs::DirEntry| {
        fs::read_to_string(task.path().join("status")).is_ok_and(|status| status.contains("State:\tT"))
    };
    soon(async {
        while !fs::read_dir(format!("/proc/{}/task", other.pid())).unwrap().flatten().all(is_stopped) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

async fn stop(other: &Other) {
    other.signal(Signal::STOP);
    until_stopped(other).await;
}

#[tokio::test]
async fn a_stopped_writer_hands_over_and_keeps_its_lease() {
    let dir = tempdir().unwrap();
    let writer = Other::start(dir.path(), "idle", "r").await;
    let client = open(dir.path()).await;
    stop(&writer).await;

    let run = id("s");
    let (created, _latecomers) = tokio::join!(
        client.create(&run, "web", commit(0, &["a"])),
        join_all((0..4).map(|_| open(dir.path())))
    );
    created.unwrap();
    until_stopped(&writer).await;
    assert_eq!(client.acquire(&id("r")).await, Err(Error::Driven { run: id("r"), driver: "other".into() }));
}

#[tokio::test]
async fn a_writer_that_is_stopped_under_load_carries_on_and_loses_and_doubles_nothing() {
    let round = async |_| {
        let (dir, run) = (tempdir().unwrap(), id("r"));
        let mut writer = Other::start(dir.path(), "append", "r").await;
        let store = open(dir.path()).await;
        for message in 1..=2 {
            stop(&writer).await;
            assert_eq!(store.send(&run, bytes("m")).await, Ok(message));
            until_stopped(&writer).await;
            let head = store.info(&run).await.unwrap().head;
            writer.signal(Signal::CONT);
            soon(store.wait(Until::RunMoves { run: id("r"), head: head + 3, driven: true })).await.unwrap();
        }
        writer.signal(Signal::KILL);
        let mut acknowledged = 0;
        while writer.hear().await.is_some() {
            acknowledged += 1;
        }
        let kept = records(&store, "r", 0).await;
        assert!(kept.len() > acknowledged && kept == count_to(kept.len()));
        store.close().await;
        let findings = internal::check(dir.path()).unwrap();
        assert!(findings.damage.is_empty() && findings.index.is_none(), "{findings:?}");
    };
    join_all((0..4).map(round)).await;
}

#[tokio::test]
async fn a_writer_that_is_stopped_while_it_opens_or_closes_hands_over() {
    let round = async |_| {
        let dir = tempdir().unwrap();
        let other = Other::start(dir.path(), "reopen", "r").await;
        let lock = fs::File::open(dir.path().join("lock")).unwrap();
        stop(&other).await;
        while lock.try_lock_shared().is_ok() {
            lock.unlock().unwrap();
            other.signal(Signal::CONT);
            stop(&other).await;
        }
        assert_eq!(records(&open(dir.path()).await, "r", 0).await, ["0"]);
        until_stopped(&other).await;
    };
    soon(join_all((0..8).map(round))).await;
}

/// A background job that reads from its terminal is stopped again as soon as it is continued.
#[tokio::test]
async fn a_writer_that_keeps_stopping_hands_over() {
    let dir = tempdir().unwrap();
    let writer = Other::start(dir.path(), "keep stopping", "r").await;
    until_stopped(&writer).await;
    let store = soon(async {
        loop {
            match Embedded::open(dir.path(), "test").await {
                Err(Error::Unreachable(_)) => {}
                opened => break opened.unwrap(),
            }
        }
    })
    .await;
    assert_eq!(records(&store, "r", 0).await, ["0"]);
}

#[tokio::test]
async fn a_stopped_process_that_does_not_hold_the_store_is_not_continued() {
    let dir = tempdir().unwrap();
    let writer = Other::start(dir.path(), "idle", "r").await;
    let client = Other::start(dir.path(), "idle", "s").await;
    stop(&client).await;
    stop(&writer).await;
    open(dir.path()).await;
    until_stopped(&client).await;
}

#[tokio::test]
async fn a_suspended_driver_is_told_from_a_running_one() {
    let dir = tempdir().unwrap();
    let (store, run) = (open(dir.path()).await, id("r"));
    let mut driver = Other::start(dir.path(), "idle", "r").await;
    assert_eq!(store.is_driver_suspended(&run).await, Ok(false));
    stop(&driver).await;
    assert_eq!(store.is_driver_suspended(&run).await, Ok(true));
    driver.signal(Signal::CONT);
    assert_eq!(store.is_driver_suspended(&run).await, Ok(false));
    driver.process.kill().await.unwrap();
    assert_eq!(store.is_driver_suspended(&run).await, Ok(false));
}
