//! An embedded store that the reader cannot write, and a folder that has no store.
//!
//! Permissions do not bind root. So each test is run again in a mount namespace of its own, where the store is
//! both a writable folder and a read-only mount of that folder. That needs `unshare` and user namespaces.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rollbook_storage::{
    Embedded, Error, Query, Store,
    internal::{self, Backend, Commit, Snapshot, Until},
};
use tempfile::tempdir;

use crate::support::*;

const SEAL_BYTES: usize = 20;
const ROOT: &str = "STORE_TEST_ROOT";

/// A writable path and a read-only path to the same folder.
struct Mounts {
    writable: PathBuf,
    read_only: PathBuf,
}

/// Runs the calling test again, as the last arguments of `wrapper`, and asserts that it passes.
fn run_again(mut wrapper: Command, root: &Path) {
    let test = std::thread::current().name().unwrap().to_owned();
    wrapper.arg(std::env::current_exe().unwrap()).args(["--exact", &test]);
    let output = wrapper.env(ROOT, root).current_dir(root).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

/// Returns the mounts in the test's second process. In the first process, returns `None` once the second has
/// passed.
fn mounts() -> Option<Mounts> {
    if let Some(root) = std::env::var_os(ROOT).map(PathBuf::from) {
        return Some(Mounts { writable: root.join("writable"), read_only: root.join("read-only") });
    }
    let script = r#"mkdir writable read-only && mount --bind -o ro writable read-only && exec "$@""#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    run_again(unshare, tempdir().unwrap().path());
    None
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            files.extend(contents(&path));
        }
        files.insert(path.clone(), fs::read(&path).unwrap_or_default());
    }
    files
}

/// Makes a closed store whose run `r` has the records "a" and "b", in a frame each. Returns its only segment.
async fn two_frames(dir: &Path) -> (PathBuf, Vec<u8>) {
    let store = open(dir).await;
    let lease = store.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    store.append(&lease, commit(1, &["b"])).await.unwrap();
    store.close().await;
    let segment = dir.join("log/00000001.log");
    (segment.clone(), fs::read(segment).unwrap())
}

async fn assert_refuses_writes(store: &Embedded, dir: &Path) {
    let run = id("r");
    let errors = [
        store.create(&id("s"), "web", commit(0, &["a"])).await.unwrap_err(),
        store.acquire(&run).await.unwrap_err(),
        store.send(&run, bytes("m")).await.unwrap_err(),
        store.write_cells(Vec::new()).await.unwrap_err(),
        store.save_snapshot(&run, Snapshot { seq: 1, state: bytes("state") }).await.unwrap_err(),
        store.prune(&[run]).await.unwrap_err(),
        internal::repair(store).await.unwrap_err(),
    ];
    let words = format!("the store in {} is read-only", dir.canonicalize().unwrap().display());
    for error in errors {
        assert!(matches!(&error, Error::Unusable(message) if message.starts_with(&words)), "{error}");
    }
    assert!(store.is_read_only());
}

#[tokio::test]
async fn a_read_only_mount_serves_reads_and_refuses_writes() {
    let Some(Mounts { writable, read_only }) = mounts() else { return };
    two_frames(&writable).await;
    let writer = open(&writable).await;
    writer.send(&id("r"), bytes("m")).await.unwrap();
    writer.write_cells(vec![set("k", None, Some("v"))]).await.unwrap();
    let contents = writer.contents().await.unwrap();
    writer.close().await;

    for missing in ["nothing", "index", "live", "lock"] {
        let path = writable.join(missing);
        let _ = fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path));
        let store = Embedded::open_existing(&read_only, "reader").await.unwrap().unwrap();
        assert_eq!(store.contents().await.as_ref(), Ok(&contents));
        assert_eq!(records(&store, "r", 0).await, ["a", "b"]);
        assert_eq!(store.info(&id("s")).await, Err(Error::NoRun(id("s"))));
        assert_refuses_writes(&store, &read_only).await;
        store.close().await;
        assert!(store.contents().await.unwrap_err().to_string().contains("closed"));
    }
}

#[tokio::test]
async fn a_store_without_write_permission_is_read_and_left_as_it_is() {
    let Some(root) = std::env::var_os(ROOT).map(PathBuf::from) else {
        // As an ordinary user of a new user namespace, even root is bound by permissions.
        let mut unshare = Command::new("unshare");
        unshare.args(["--map-user=1000", "--map-group=1000"]);
        return run_again(unshare, tempdir().unwrap().path());
    };
    let dir = root.join("store");
    two_frames(&dir).await;
    for part in ["", "log", "log/00000001.log", "live", "lock"] {
        let chmod = |mode| Command::new("chmod").args(["-R", mode]).arg(dir.join(part)).status().unwrap();
        assert!(chmod("a-w").success());
        let (before, store) = (contents(&dir), open(&dir).await);
        assert_eq!(records(&store, "r", 0).await, ["a", "b"]);
        assert_refuses_writes(&store, &dir).await;
        store.close().await;
        assert!(contents(&dir) == before);
        assert!(chmod("u+w").success());
    }
}

#[tokio::test]
async fn a_torn_tail_is_passed_over_and_damage_is_reported() {
    let Some(Mounts { writable, read_only }) = mounts() else { return };
    let (segment, whole) = two_frames(&writable).await;
    fs::remove_dir_all(writable.join("index")).unwrap();
    let second_frame = whole.windows(4).rposition(|magic| magic == b"RBfr").unwrap();
    for length in second_frame..=whole.len() {
        fs::write(&segment, &whole[..length]).unwrap();
        let expected = if length < whole.len() - SEAL_BYTES { &["a"][..] } else { &["a", "b"] };
        assert_eq!(records(&open(&read_only).await, "r", 0).await, expected);
    }

    let mut damaged = whole;
    damaged[30] ^= 1;
    fs::write(&segment, damaged).unwrap();
    let error = Embedded::open(&read_only, "reader").await.unwrap_err().to_string();
    assert!(error.contains("the log is damaged in") && error.contains("00000001.log"), "{error}");
}

#[tokio::test]
async fn a_frame_that_the_writer_has_not_synced_is_not_shown() {
    let Some(Mounts { writable, read_only }) = mounts() else { return };
    let (segment, whole) = two_frames(&writable).await;
    let holder = fs::File::open(writable.join("lock")).unwrap();
    holder.lock().unwrap();
    fs::write(&segment, &whole[..whole.len() - SEAL_BYTES]).unwrap();
    let store = open(&read_only).await;
    assert_eq!(records(&store, "r", 0).await, ["a"]);
    fs::write(&segment, &whole).unwrap();
    assert_eq!(records(&store, "r", 0).await, ["a", "b"]);
}

#[tokio::test]
async fn a_reader_sees_drivers_come_and_go_and_its_waits_end() {
    let Some(Mounts { writable, read_only }) = mounts() else { return };
    let (writer, reader, run) = (open(&writable).await, open(&read_only).await, id("r"));
    let lease = writer.create(&run, "web", commit(0, &["a"])).await.unwrap();
    assert_eq!(reader.info(&run).await.unwrap().driver.as_deref(), Some("test"));

    let moved = reader.wait(Until::RunMoves { run: run.clone(), head: 1, driven: true });
    soon(async { tokio::try_join!(moved, writer.append(&lease, commit(1, &["b"]))) }).await.unwrap();
    assert_eq!(records(&reader, "r", 0).await, ["a", "b"]);

    let left = reader.wait(Until::Undriven { except: Vec::new() });
    soon(async { tokio::join!(left, writer.close()) }).await.0.unwrap();
    assert_eq!(listed(&reader, Query { undriven: true, ..Query::default() }).await, ["r"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_keep_up_with_a_writer_that_appends_and_prunes() {
    let Some(Mounts { writable, read_only }) = mounts() else { return };
    let (writer, is_done) = (open(&writable).await, AtomicBool::new(false));
    let lease = writer.create(&id("r"), "web", commit(0, &["0"])).await.unwrap();
    let write = async {
        for n in 1..=100 {
            writer.append(&lease, commit(n, &[&n.to_string()])).await.unwrap();
            let (run, first) = (id(&format!("old-{n}")), Commit { finished: true, ..commit(0, &["a"]) });
            writer.release(&writer.create(&run, "old", first).await.unwrap()).await.unwrap();
            writer.prune(&[run]).await.unwrap();
        }
        is_done.store(true, SeqCst);
    };
    let read = async |reopens: bool| {
        let mut reader = open(&read_only).await;
        while !is_done.load(SeqCst) {
            let acknowledged = writer.info(&id("r")).await.unwrap().head as usize;
            let seen = records(&reader, "r", 0).await;
            assert!(seen.len() >= acknowledged);
            assert!(seen.iter().enumerate().all(|(n, record)| *record == n.to_string()));
            if reopens {
                reader = open(&read_only).await;
            }
        }
    };
    soon(async { tokio::join!(write, read(false), read(true)) }).await;
}

#[tokio::test]
async fn looking_for_a_store_creates_none_and_overlooks_no_damaged_one() {
    let root = tempdir().unwrap();
    let dir = root.path().join("store");
    for vacant in [root.path(), &dir] {
        assert!(Embedded::open_existing(vacant, "reader").await.unwrap().is_none());
    }
    assert!(contents(root.path()).is_empty());

    two_frames(&dir).await;
    assert!(!Embedded::open_existing(&dir, "reader").await.unwrap().unwrap().is_read_only());
    assert!(Embedded::open_existing(&dir.join("manifest"), "reader").await.is_err());
    fs::remove_file(dir.join("manifest")).unwrap();
    let error = Embedded::open_existing(&dir, "reader").await.unwrap_err().to_string();
    assert!(error.contains("manifest is missing"), "{error}");
}
