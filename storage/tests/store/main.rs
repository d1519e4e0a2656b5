//! The contract that every store keeps, and what each promises beyond it.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail the way tests do")]

#[path = "../../../tests/beds/postgres.rs"]
mod bed;
mod contract;
mod export;
mod other;
mod postgres;
mod processes;
mod read_only;
mod recovery;
mod support;
mod suspended;

use std::sync::Arc;

use contract::Pair;

/// Runs the contract with either of two embedded handles as the main one. The handle opened first is the
/// writer.
async fn embedded(writer_leads: bool) -> (Pair, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let open = async |driver| Arc::new(rollbook_storage::Embedded::open(dir.path(), driver).await.unwrap());
    let pair = if writer_leads {
        Pair { one: open("one").await, two: open("two").await }
    } else {
        Pair { two: open("two").await, one: open("one").await }
    };
    (pair, dir)
}

contract::suite!(writer, crate::embedded(true));
contract::suite!(client, crate::embedded(false));
contract::suite!(
    #[ignore = "needs PostgreSQL"]
    on_postgres,
    crate::postgres::pair()
);
