//! Helpers that the tests share.

use std::path::Path;
use std::time::Duration;

use rollbook_storage::{
    Embedded, Query, RunId, Store,
    internal::{Bytes, CellWrite, Commit},
};

pub fn id(run: &str) -> RunId {
    RunId(run.to_owned())
}

pub fn bytes(text: &str) -> Bytes {
    Bytes::from(text)
}

pub fn commit(after: u64, records: &[&str]) -> Commit {
    Commit { after, records: records.iter().map(|record| bytes(record)).collect(), ..Commit::default() }
}

pub fn set(key: &str, expect: Option<u64>, value: Option<&str>) -> CellWrite {
    CellWrite { key: key.to_owned(), expect, value: value.map(bytes) }
}

pub async fn open(dir: &Path) -> Embedded {
    Embedded::open(dir, "test").await.unwrap()
}

/// Every record after `after`, page by page.
pub async fn records(store: &dyn Store, run: &str, after: u64) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let page = store.read(&id(run), after + all.len() as u64).await.unwrap();
        if page.is_empty() {
            return all;
        }
        all.extend(page.into_iter().map(|record| String::from_utf8(record.into_vec()).unwrap()));
    }
}

pub async fn listed(store: &dyn Store, query: Query) -> Vec<String> {
    store.list(query).await.unwrap().into_iter().map(|info| info.id.0).collect()
}

/// Fails the test instead of letting it hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("no end in two minutes")
}

pub fn count_to(end: usize) -> Vec<String> {
    (0..end).map(|n| n.to_string()).collect()
}
