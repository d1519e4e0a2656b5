//! A custom workflow, which moves shards one at a time and never requests a move twice.
//!
//! `rebalance FOLDER` starts the run or carries it on, and `rebalance FOLDER stop` ends it early.

mod cluster;
mod kind;
#[cfg(test)]
mod tests;

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use rollbook_engine::{
    Actor,
    runtime::{self, Conduct, Error, Reader, Session},
};
use rollbook_storage::{Embedded, Error as StoreError, RunId, Store};

use crate::{
    cluster::Cluster,
    kind::{Event, Rebalance, Signal},
};

const RUN: &str = "rebalance";

#[tokio::main]
async fn main() -> ExitCode {
    let result = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [folder] => run(Path::new(folder), Duration::from_secs(2)).await,
        [folder, verb] if verb == "stop" => stop(Path::new(folder)).await,
        _ => {
            eprintln!("usage: rebalance FOLDER [stop]");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn open(folder: &Path) -> Result<Arc<dyn Store>, Error> {
    let process = format!("process {}", std::process::id());
    Ok(Arc::new(Embedded::open(&folder.join("store"), &process).await?))
}

fn operator() -> Actor {
    Actor::new(std::env::var("USER").unwrap_or_else(|_| "unknown".into()), None)
}

async fn run(folder: &Path, move_time: Duration) -> Result<(), Error> {
    let (store, id) = (open(folder).await?, RunId(RUN.into()));
    let uid = format!("{:016x}", rand::random::<u64>());
    let first = Event::Created { uid, shards: ["a", "b", "c"].map(String::from).into() };
    let session = match Session::<Rebalance>::create(store.clone(), &id, RUN, first, operator()).await {
        Err(Error::Store(StoreError::Exists(_))) => Session::acquire(store.clone(), &id).await?,
        created => created?,
    };
    let cluster = Arc::new(Cluster { requests: folder.join("requests"), move_time });
    let driven = runtime::drive(session, cluster, Conduct::default(), |_, entries| {
        for entry in entries {
            println!("{:>2} {:?}", entry.seq, entry.event);
        }
    });
    let result = driven.await.map(drop);
    store.close().await;
    result
}

/// Works whether or not another process drives the run.
async fn stop(folder: &Path) -> Result<(), Error> {
    let store = open(folder).await?;
    let reader = Reader::<Rebalance>::load(store.clone(), &RunId(RUN.into())).await?;
    let result = runtime::signal(reader, Signal::Stop, operator(), false).await.map(drop);
    store.close().await;
    result
}
