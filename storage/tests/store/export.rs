//! Exports and imports, within and between the kinds of store.

use std::io::{self, BufRead, Cursor, Read, Seek, SeekFrom};

use rollbook_storage::internal::export::{self, Error, ExportCounts, Imported};
use rollbook_storage::{
    Error as StoreError, Query, Store,
    internal::{Backend, Commit},
};

use crate::support::*;

async fn exported(store: &dyn Store) -> Vec<u8> {
    let mut text = Vec::new();
    export::export(store, &mut text).await.unwrap();
    text
}

async fn imported(store: &dyn Store, text: &[u8]) -> Result<Imported, Error> {
    soon(export::import(store, &mut Cursor::new(text), None)).await
}

/// Stores a pruned run, a finished run, and a long run that holds a lock and has inbox messages.
async fn fill(store: &dyn Store) {
    for run in ["pruned", "done"] {
        let ended = Commit { finished: true, summary: bytes(run), ..commit(0, &["a"]) };
        store.release(&store.create(&id(run), "db", ended).await.unwrap()).await.unwrap();
    }
    store.prune(&[id("pruned")]).await.unwrap();
    let (cells, large) = (vec![set("lock/web", Some(0), Some("long"))], "x".repeat(150_000));
    let first = Commit { cells, summary: bytes("running"), ..commit(0, &[large.as_str(); 5]) };
    store.release(&store.create(&id("long"), "web", first).await.unwrap()).await.unwrap();
    store.send(&id("long"), bytes("pause")).await.unwrap();
    store.trim(&id("long"), 1).await.unwrap();
}

/// Fills the first store, and passes its contents on through all the others.
async fn hand_on(stores: &[&dyn Store]) {
    fill(stores[0]).await;
    let (text, counts) = (exported(stores[0]).await, ExportCounts { runs: 2, unfinished: 1, records: 5 });
    for store in &stores[1..] {
        assert_eq!(imported(*store, &text).await.unwrap(), Imported::Now(counts));
        assert_eq!(imported(*store, &text).await.unwrap(), Imported::Before(counts));
        assert!(exported(*store).await == text);
        assert_eq!(listed(*store, Query::default()).await, ["long", "done"]);
        assert_eq!(listed(*store, Query { undriven: true, ..Query::default() }).await, ["long"]);
        assert_eq!(store.inbox(&id("long")).await.unwrap()[0].body, bytes("pause"));
        assert_eq!(store.cell("lock/web").await.unwrap().unwrap().value, bytes("long"));
        assert_eq!(store.info(&id("pruned")).await, Err(StoreError::Pruned(id("pruned"))));
    }
}

#[tokio::test]
async fn an_imported_store_exports_the_same_bytes() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    hand_on(&[&open(dirs[0].path()).await, &open(dirs[1].path()).await]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn exports_pass_between_both_kinds_of_store() {
    let (dir, (from, _first), (to, _second)) =
        (tempfile::tempdir().unwrap(), crate::postgres::pair().await, crate::postgres::pair().await);
    hand_on(&[&*from.one, &open(dir.path()).await, &*to.one]).await;
}

/// Two runs take turns, and each commit notes in a cell how far its run has come.
async fn export_while_runs_write(source: &dyn Store, reader: &dyn Store) {
    let mut leases = Vec::new();
    for run in ["a", "b"] {
        let cells = vec![set(run, None, Some("1"))];
        leases.push(source.create(&id(run), "web", Commit { cells, ..commit(0, &["x"]) }).await.unwrap());
    }
    let write = async {
        for head in 1.. {
            for lease in &leases {
                let cells = vec![set(&lease.run.0, None, Some(&(head + 1).to_string()))];
                source.append(lease, Commit { cells, ..commit(head, &["x"]) }).await.unwrap();
            }
        }
    };
    let check = async {
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < 8 {
            let dir = tempfile::tempdir().unwrap();
            let copy = open(dir.path()).await;
            imported(&copy, &exported(reader).await).await.unwrap();
            let mut heads = Vec::new();
            for run in ["a", "b"] {
                heads.push(records(&copy, run, 0).await.len());
                assert_eq!(
                    copy.cell(run).await.unwrap().unwrap().value,
                    bytes(&heads[heads.len() - 1].to_string())
                );
            }
            assert!([heads[1], heads[1] + 1].contains(&heads[0]), "{heads:?}");
            seen.insert(heads);
        }
    };
    tokio::select! {
        () = write => {}
        () = soon(check) => {}
    }
}

#[tokio::test]
async fn an_export_shows_one_moment_while_runs_write() {
    let (pair, _dir) = crate::embedded(true).await;
    export_while_runs_write(&*pair.one, &*pair.two).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_export_of_postgres_shows_one_moment_while_runs_write() {
    let (pair, _database) = crate::postgres::pair().await;
    export_while_runs_write(&*pair.one, &*pair.two).await;
}

#[tokio::test]
async fn a_damaged_export_and_a_store_in_use_are_refused_with_no_change() {
    let dirs = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (source, target) = (open(dirs[0].path()).await, open(dirs[1].path()).await);
    fill(&source).await;
    let text = exported(&source).await;
    assert!(matches!(imported(&target, &text[..text.len() - 9]).await, Err(Error::Damaged { .. })));
    assert_eq!(target.contents().await, Ok(Default::default()));

    target.create(&id("own"), "web", commit(0, &["a"])).await.unwrap();
    let before = target.contents().await;
    assert!(matches!(imported(&target, &text).await, Err(Error::Occupied(_))));
    assert_eq!(target.contents().await, before);
}

/// An export whose second reading fails at an offset.
struct Failing<'a> {
    text: Cursor<&'a [u8]>,
    at: usize,
}

impl Read for Failing<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.text.read(into)
    }
}

impl Seek for Failing<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if to == SeekFrom::Start(0) {
            *self.text.get_mut() = &self.text.get_ref()[..self.at];
        }
        self.text.seek(to)
    }
}

#[tokio::test]
async fn an_interrupted_import_offers_no_run_and_a_later_export_completes_it() {
    let dir = tempfile::tempdir().unwrap();
    let source = open(dir.path()).await;
    fill(&source).await;
    let early = exported(&source).await;
    let lease = source.acquire(&id("long")).await.unwrap();
    let cells = vec![set("lock/web", None, None)];
    source.append(&lease, Commit { cells, ..commit(5, &["more"]) }).await.unwrap();
    source.prune(&[id("done")]).await.unwrap();
    let (late, unrelated) = (exported(&source).await, exported(&open(&dir.path().join("new")).await).await);

    let ends = early.lines().scan(0, |end, line| {
        *end += line.unwrap().len() + 1;
        Some(*end)
    });
    for at in ends.skip(2).step_by(2).filter(|&end| end < early.len()) {
        let dir = tempfile::tempdir().unwrap();
        let mut failing = io::BufReader::new(Failing { text: Cursor::new(&early), at });
        export::import(&open(dir.path()).await, &mut failing, None).await.unwrap_err();

        let target = open(dir.path()).await;
        assert!(listed(&target, Query { unfinished: true, ..Query::default() }).await.is_empty());
        assert!(export::refuse_partial(&target).await.is_err());
        assert!(matches!(imported(&target, &unrelated).await, Err(Error::Occupied(_))));
        imported(&target, &late).await.unwrap();
        assert!(exported(&target).await == late, "cut at {at}");
    }
}
