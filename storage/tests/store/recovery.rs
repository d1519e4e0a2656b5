//! What the embedded store makes of its folder after a restart, a crash or damage.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use rollbook_storage::{
    Embedded, Error, Query, Store,
    internal::{Backend, Commit, Snapshot},
};
use tempfile::{TempDir, tempdir};

use crate::support::*;

const SEAL_BYTES: usize = 20;

fn segment(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("log/{number:08}.log"))
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut content = fs::read(path).unwrap();
    change(&mut content);
    fs::write(path, content).unwrap();
}

fn drop_index(dir: &Path) {
    fs::remove_dir_all(dir.join("index")).unwrap();
}

fn copy(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir(to).unwrap();
    for path in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().path()) {
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() { copy(&path, &target) } else { fs::copy(&path, target).map(drop).unwrap() }
    }
}

async fn refusal(dir: &Path) -> String {
    match Embedded::open(dir, "test").await {
        Err(Error::Unusable(message)) => message,
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// A closed store with the records "first" and "second" in a frame each, and the first frame's length.
async fn two_frames() -> (TempDir, usize) {
    let dir = tempdir().unwrap();
    let store = open(dir.path()).await;
    let lease = store.create(&id("r"), "web", commit(0, &["first"])).await.unwrap();
    let length = fs::read(segment(dir.path(), 1)).unwrap().len();
    store.append(&lease, commit(1, &["second"])).await.unwrap();
    store.close().await;
    (dir, length)
}

/// Adds runs with some of everything that a store keeps.
async fn fill(dir: &Path, runs: std::ops::Range<u32>) -> String {
    let store = &open(dir).await;
    let one = async |n: u32| {
        let (run, cells) = (id(&format!("run-{n}")), vec![set(&format!("cell-{}", n % 7), None, Some("v"))]);
        let lease = store.create(&run, &format!("name-{}", n % 3), commit(0, &["a"])).await?;
        let answered = vec![store.send(&run, bytes("answered")).await?];
        store.send(&run, bytes("waiting")).await?;
        let last = Commit {
            answered,
            cells,
            finished: !n.is_multiple_of(5),
            summary: bytes(&run.0),
            ..commit(1, &["b"])
        };
        store.append(&lease, last).await?;
        store.release(&lease).await
    };
    try_join_all(runs.map(one)).await.unwrap();
    contents(store).await
}

async fn contents(store: &dyn Store) -> String {
    let mut text = format!("{:?}", store.cells("").await.unwrap());
    text += &listed(store, Query { unfinished: true, ..Query::default() }).await.join(" ");
    for info in store.list(Query::default()).await.unwrap() {
        let (records, inbox) = (records(store, &info.id.0, 0).await, store.inbox(&info.id).await.unwrap());
        text += &format!("{info:?} {records:?} {inbox:?}\n");
    }
    text
}

#[tokio::test]
async fn a_new_folder_is_private_and_may_hold_other_things() {
    let parent = tempdir().unwrap();
    let dir = parent.path().join("state/rollbook");
    let written = fill(&dir, 0..2).await;
    assert_eq!(fs::metadata(&dir).unwrap().permissions().mode() & 0o777, 0o700);
    fs::create_dir(dir.join("spool")).unwrap();
    assert_eq!(contents(&open(&dir).await).await, written);
}

#[tokio::test]
async fn an_index_that_is_current_behind_or_missing_gives_the_same_answers() {
    let (dir, old) = (tempdir().unwrap(), tempdir().unwrap());
    let (dir, index) = (dir.path(), dir.path().join("index"));
    fill(dir, 0..200).await;
    copy(&index, old.path());
    let written = fill(dir, 200..400).await;
    assert!(contents(&open(dir).await).await == written);
    copy(old.path(), &index);
    assert!(contents(&open(dir).await).await == written);
    drop_index(dir);
    assert!(contents(&open(dir).await).await == written);
}

#[tokio::test]
async fn rows_that_were_removed_in_bulk_stay_removed() {
    let dir = tempdir().unwrap();
    let cells = |value, step| {
        (0..3000).filter(move |n| n % 1000 >= step).map(move |n| set(&format!("{n:04}"), None, value))
    };
    open(dir.path()).await.write_cells(cells(Some("value"), 0).collect()).await.unwrap();
    open(dir.path()).await.write_cells(cells(None, 1).collect()).await.unwrap();
    let left = open(dir.path()).await.cells("").await.unwrap();
    assert_eq!(left.iter().map(|cell| &*cell.key).collect::<Vec<_>>(), ["0000", "1000", "2000"]);
}

#[tokio::test]
async fn counters_keep_rising_after_a_rebuild() {
    let (dir, _) = two_frames().await;
    let store = open(dir.path()).await;
    let (epoch, message) =
        (store.acquire(&id("r")).await.unwrap().epoch, store.send(&id("r"), bytes("m")).await);
    store.write_cells(vec![set("k", None, Some("v"))]).await.unwrap();
    let version = store.cell("k").await.unwrap().unwrap().version;
    store.write_cells(vec![set("k", None, None)]).await.unwrap();
    store.close().await;
    drop_index(dir.path());

    let store = open(dir.path()).await;
    assert!(store.acquire(&id("r")).await.unwrap().epoch > epoch);
    assert!(store.send(&id("r"), bytes("m")).await.unwrap() > message.unwrap());
    store.write_cells(vec![set("k", Some(0), Some("v"))]).await.unwrap();
    assert!(store.cell("k").await.unwrap().unwrap().version > version);
}

#[tokio::test]
async fn a_garbled_index_never_changes_an_answer() {
    let (dir, good) = (tempdir().unwrap(), tempdir().unwrap());
    let (dir, index) = (dir.path(), dir.path().join("index"));
    fill(dir, 0..20).await;
    let written = fill(dir, 20..40).await;
    copy(&index, good.path());
    for file in fs::read_dir(good.path()).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
        let content = fs::read(file.path()).unwrap();
        let used: Vec<usize> = (0..content.len()).filter(|&at| content[at] != 0).collect();
        let places = if file.file_name() == "db" { 24 } else { 2 };
        for &at in used.iter().step_by(used.len() / places) {
            copy(good.path(), &index);
            edit(&index.join(file.file_name()), |content| content[at] ^= 0x55);
            assert!(soon(contents(&open(dir).await)).await == written, "{file:?} at {at}");
        }
        copy(good.path(), &index);
        edit(&index.join(file.file_name()), |content| content.truncate(used[used.len() / 2]));
        assert!(soon(contents(&open(dir).await)).await == written, "{file:?} cut short");
    }
}

#[tokio::test]
async fn a_snapshot_outlives_a_restart_and_a_log_that_lost_its_end_is_refused() {
    let (dir, first_frame) = two_frames().await;
    let snapshot = Snapshot { seq: 2, state: bytes("state") };
    open(dir.path()).await.save_snapshot(&id("r"), snapshot.clone()).await.unwrap();
    assert_eq!(open(dir.path()).await.snapshot(&id("r")).await, Ok(Some(snapshot)));

    edit(&segment(dir.path(), 1), |log| log.truncate(first_frame));
    assert!(refusal(dir.path()).await.contains("commits are gone from"));
    drop_index(dir.path());
    let store = open(dir.path()).await;
    assert_eq!(store.info(&id("r")).await.unwrap().head, 1);
    assert_eq!(store.snapshot(&id("r")).await, Ok(None));
}

#[tokio::test]
async fn a_torn_tail_is_saved_apart_and_writing_goes_on() {
    for kept in [1, 19, 20, 45] {
        let (dir, first_frame) = two_frames().await;
        drop_index(dir.path());
        edit(&segment(dir.path(), 1), |log| log.truncate(first_frame + kept));
        let mut tail = fs::read(segment(dir.path(), 1)).unwrap().split_off(first_frame);
        // A checksum may end in a full stop, which cannot be told from the log's padding.
        while tail.pop_if(|byte| *byte == b'.').is_some() {}

        let store = open(dir.path()).await;
        store.append(&store.acquire(&id("r")).await.unwrap(), commit(1, &["again"])).await.unwrap();
        store.close().await;
        let files = fs::read_dir(dir.path().join("log")).unwrap().map(|file| file.unwrap().path());
        let saved: Vec<_> =
            files.filter(|path| path.extension().unwrap() == "torn").flat_map(fs::read).collect();
        assert_eq!(saved, [tail]);
        drop_index(dir.path());
        assert_eq!(records(&open(dir.path()).await, "r", 0).await, ["first", "again"]);
    }
}

#[tokio::test]
async fn a_whole_frame_without_its_seal_is_kept_and_sealed() {
    let (dir, _) = two_frames().await;
    let (path, sealed) = (segment(dir.path(), 1), fs::read(segment(dir.path(), 1)).unwrap());
    edit(&path, |log| log.truncate(sealed.len() - SEAL_BYTES / 2));
    assert_eq!(records(&open(dir.path()).await, "r", 0).await, ["first", "second"]);
    assert_eq!(fs::read(&path).unwrap(), sealed);
}

#[tokio::test]
async fn a_flipped_byte_in_a_frame_is_an_error_that_names_the_place() {
    let (dir, first_frame) = two_frames().await;
    let (path, good) = (segment(dir.path(), 1), fs::read(segment(dir.path(), 1)).unwrap());
    drop_index(dir.path());
    for (start, end) in [(0, first_frame), (first_frame, good.len())] {
        for at in [start, start + 5, start + 13, start + 19, start + 30, end - SEAL_BYTES - 1] {
            edit(&path, |log| log[at] ^= 1);
            let message = refusal(dir.path()).await;
            assert!(message.contains(&format!("00000001.log at offset {start}:")), "{message}");
            edit(&path, |log| log[at] ^= 1);
            assert_eq!(fs::read(&path).unwrap(), good);
        }
    }
}

#[tokio::test]
async fn damage_behind_the_index_fails_only_the_run_that_it_hits() {
    let (dir, _) = two_frames().await;
    open(dir.path()).await.create(&id("s"), "web", commit(0, &["whole"])).await.unwrap();
    edit(&segment(dir.path(), 1), |log| log[40] ^= 1);
    let store = open(dir.path()).await;
    let error = store.read(&id("r"), 0).await.unwrap_err().to_string();
    assert!(error.contains("00000001.log at offset 20"), "{error}");
    assert_eq!(records(&store, "s", 0).await, ["whole"]);
}

#[tokio::test]
async fn a_newer_damaged_or_missing_manifest_is_refused() {
    let (dir, _) = two_frames().await;
    let (path, good) =
        (dir.path().join("manifest"), fs::read_to_string(dir.path().join("manifest")).unwrap());
    fs::write(&path, good.replace("format 2", "format 3")).unwrap();
    assert!(
        refusal(dir.path()).await.contains("is in format 3, and this version of rollbook reads format 2")
    );
    fs::write(&path, good.replace("segment 1", "segment 2")).unwrap();
    assert!(refusal(dir.path()).await.contains("manifest is damaged"));
    fs::remove_file(&path).unwrap();
    assert!(refusal(dir.path()).await.contains("manifest is missing"));
}

#[tokio::test]
async fn a_log_spans_segments_and_needs_them_all() {
    let dir = tempdir().unwrap();
    let (dir, large) = (dir.path(), "x".repeat(16 << 20));
    let store = open(dir).await;
    let lease = store.create(&id("r"), "web", commit(0, &["first"])).await.unwrap();
    let filler = store.create(&id("filler"), "web", commit(0, &[])).await.unwrap();
    let old_manifest = fs::read(dir.join("manifest")).unwrap();
    for after in 0..4 {
        store.append(&filler, commit(after, &[&large])).await.unwrap();
    }
    store.append(&lease, commit(1, &["second"])).await.unwrap();
    store.close().await;
    drop_index(dir);
    assert_eq!(records(&open(dir).await, "r", 0).await, ["first", "second"]);

    let manifest = fs::read(dir.join("manifest")).unwrap();
    fs::write(dir.join("manifest"), old_manifest).unwrap();
    assert!(refusal(dir).await.contains("does not list it"));
    fs::write(dir.join("manifest"), manifest).unwrap();
    fs::write(segment(dir, 1), "short").unwrap();
    assert!(refusal(dir).await.contains("00000001.log has 5 bytes"));
    fs::remove_file(segment(dir, 1)).unwrap();
    assert!(refusal(dir).await.contains("00000001.log is missing"));
}
