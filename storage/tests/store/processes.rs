//! Several processes on one embedded store.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::FutureExt;
use futures_util::future::join_all;
use rollbook_storage::{
    Embedded, Error, Query, Store,
    internal::{self, Backend, Until},
};
use rustix::process::Signal;
use tempfile::tempdir;
use tokio::process::Command;

use crate::other::Other;
use crate::support::*;

/// Makes every kind of write until told to stop, then checks that each took effect once.
async fn work(store: &dyn Store, name: String, stop: &AtomicBool) {
    let run = id(&name);
    let lease = store.create(&run, "worker", commit(0, &["0"])).await.unwrap();
    let (mut rounds, mut version) = (0, 0);
    while !stop.load(SeqCst) {
        rounds += 1;
        store.append(&lease, commit(rounds, &[&rounds.to_string()])).await.unwrap();
        assert_eq!(store.send(&run, bytes("m")).await, Ok(rounds));
        store.write_cells(vec![set(&name, Some(version), Some("v"))]).await.unwrap();
        version = store.cell(&name).await.unwrap().unwrap().version;
        let side = store.create(&id(&format!("{name}-{rounds}")), &name, commit(0, &[])).await.unwrap();
        store.release(&side).await.unwrap();
        assert_eq!(store.acquire(&side.run).await.unwrap().epoch, side.epoch + 1);
    }
    let rounds = rounds as usize;
    assert_eq!(records(store, &name, 0).await, count_to(rounds + 1));
    assert_eq!(store.inbox(&run).await.unwrap().len(), rounds);
    assert_eq!(listed(store, Query { name: Some(name), ..Query::default() }).await.len(), rounds);
}

#[tokio::test]
async fn killing_the_writer_under_load_loses_and_doubles_nothing() {
    let dir = tempdir().unwrap();
    for round in 0..10 {
        let victim = format!("victim-{round}");
        let mut holder = Other::start(dir.path(), "append", &victim).await;
        let (stores, stop) = ([open(dir.path()).await, open(dir.path()).await], AtomicBool::new(false));
        let workers = join_all((0..12).map(|n| work(&stores[n % 2], format!("worker-{round}-{n}"), &stop)));
        let kill = async {
            stores[0]
                .wait(Until::CellChanges { key: format!("worker-{round}-0"), version: 0 })
                .await
                .unwrap();
            for _ in 0..rand::random_range(0..10) {
                stores[0].info(&id(&victim)).await.unwrap();
            }
            holder.process.kill().await.unwrap();
            stores[0].wait(Until::RunMoves { run: id(&victim), head: u64::MAX, driven: true }).await.unwrap();
            stop.store(true, SeqCst);
        };
        soon(async { tokio::join!(workers, kill) }).await;

        let mut acknowledged = 1;
        while holder.hear().await.is_some() {
            acknowledged += 1;
        }
        let kept = records(&stores[1], &victim, 0).await;
        assert!(kept == count_to(acknowledged) || kept == count_to(acknowledged + 1));
    }
    assert_eq!(std::fs::read_dir(dir.path().join("live")).unwrap().count(), 0);
}

#[tokio::test]
async fn writers_that_come_and_go_are_not_noticed() {
    let dir = tempdir().unwrap();
    let stop = AtomicBool::new(false);
    let visitors = (0..4).map(async |visitor| {
        for visit in 0..8 {
            let (store, done) = (open(dir.path()).await, AtomicBool::new(false));
            let name = format!("worker-{visitor}-{visit}");
            let leave = store
                .wait(Until::CellChanges { key: name.clone(), version: 0 })
                .map(|_| done.store(true, SeqCst));
            tokio::join!(work(&store, name, &done), leave);
            store.close().await;
        }
    });
    let visitors = join_all(visitors).map(|_| stop.store(true, SeqCst));
    let resident = async { work(&open(dir.path()).await, "resident".into(), &stop).await };
    soon(async { tokio::join!(visitors, resident) }).await;
}

#[tokio::test]
async fn a_lease_ends_with_its_process_and_wakes_a_wait() {
    let dir = tempdir().unwrap();
    let store = open(dir.path()).await;
    let mut client = Other::start(dir.path(), "idle", "r").await;
    assert_eq!(store.acquire(&id("r")).await, Err(Error::Driven { run: id("r"), driver: "other".into() }));
    let wait = store.wait(Until::RunMoves { run: id("r"), head: 1, driven: true });
    let kill = store.cell("queued behind the wait").then(|_| client.process.kill());
    let (woken, _) = soon(async { tokio::join!(wait, kill) }).await;
    woken.unwrap();
    assert_eq!(store.acquire(&id("r")).await.unwrap().epoch, 2);
}

#[tokio::test]
async fn a_frozen_writer_that_cannot_hand_over_is_named_while_a_long_wait_on_a_live_one_goes_on() {
    let (dir, calm) = (tempdir().unwrap(), tempdir().unwrap());
    let (calm_holder, calm_client) = (open(calm.path()).await, open(calm.path()).await);
    let long_wait = calm_client.wait(Until::CellChanges { key: "k".into(), version: 0 });

    let freeze = async {
        let holder = Other::start(dir.path(), "idle", "r").await;
        let (store, run) = (open(dir.path()).await, id("s"));
        // A writer in another container gives a pid that means another process here.
        for file in std::fs::read_dir(dir.path().join("live")).unwrap().map(|entry| entry.unwrap().path()) {
            if file.is_file() {
                std::fs::write(file, std::process::id().to_string()).unwrap();
            }
        }
        holder.signal(Signal::STOP);
        rustix::process::waitpid(Some(holder.pid()), rustix::process::WaitOptions::UNTRACED).unwrap();
        let (create, reopen) =
            tokio::join!(store.create(&run, "web", commit(0, &[])), Embedded::open(dir.path(), "late"));
        for error in [create.unwrap_err(), reopen.unwrap_err()] {
            let named = format!("process {} ", holder.process.id().unwrap());
            assert!(matches!(&error, Error::Unreachable(message) if message.contains(&named)), "{error}");
        }
        holder.signal(Signal::CONT);
        // The create is applied after its caller has given up, so the lease that it was granted is released.
        store.wait(Until::RunMoves { run, head: 0, driven: true }).await.unwrap();
        calm_holder.write_cells(vec![set("k", None, Some("v"))]).await.unwrap();
    };
    soon(async { tokio::join!(long_wait, freeze) }).await.0.unwrap();
}

#[tokio::test]
async fn writing_goes_on_once_there_is_room_and_a_refused_release_is_made_up_for() {
    let dir = tempdir().unwrap();
    let mut holder = Other::start(dir.path(), "fail a write", "r").await;
    let store = open(dir.path()).await;
    soon(store.wait(Until::RunMoves { run: id("r"), head: 1, driven: true })).await.unwrap();
    store.append(&store.acquire(&id("r")).await.unwrap(), commit(1, &["1"])).await.unwrap();
    holder.process.kill().await.unwrap();
    assert_eq!(records(&store, "r", 0).await, ["0", "1"]);
}

#[tokio::test]
async fn prunes_from_a_second_process_give_space_back_while_the_writer_appends() {
    let dir = tempdir().unwrap();
    let mut holder = Other::start(dir.path(), "append", "live").await;
    let (store, large) = (open(dir.path()).await, "x".repeat(3 << 20));
    let log_bytes = || -> u64 {
        let files = std::fs::read_dir(dir.path().join("log")).unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len()).sum()
    };
    for run in ["a", "b", "c"] {
        let first = rollbook_storage::internal::Commit { finished: true, ..commit(0, &[&large]) };
        store.release(&store.create(&id(run), "old", first).await.unwrap()).await.unwrap();
        let before = log_bytes();
        assert_eq!(soon(store.prune(&[id(run), id("live")])).await, Ok(vec![id(run)]));
        assert!(log_bytes() < before - (1 << 20));
        let findings = internal::check(dir.path()).unwrap();
        assert!(findings.damage.is_empty() && findings.losses.is_empty(), "{findings:?}");
    }
    holder.signal(Signal::KILL);
    let mut acknowledged = 0;
    while holder.hear().await.is_some() {
        acknowledged += 1;
    }
    let kept = records(&store, "live", 0).await;
    assert!(kept.len() > acknowledged && kept == count_to(kept.len()));
}

#[tokio::test]
async fn a_path_too_long_for_a_socket_address_works() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("long".repeat(50));
    std::fs::create_dir(&dir).unwrap();
    let _holder = Other::start(&dir, "idle", "r").await;
    assert_eq!(open(&dir).await.info(&id("r")).await.unwrap().driver.as_deref(), Some("other"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_child_process_inherits_no_descriptor() {
    let dir = tempdir().unwrap();
    let _stores = [open(dir.path()).await, open(dir.path()).await];
    let listing =
        Command::new("ls").args(["-l", "/proc/self/fd/"]).stdin(Stdio::null()).output().await.unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    assert!(listing.contains("pipe:"), "{listing}");
    assert!(!listing.contains(dir.path().to_str().unwrap()) && !listing.contains("socket:"), "{listing}");
}
