//! These tests kill the program, and then check the requests that the cluster received.

use std::{
    env, fs,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use rollbook_engine::{Entry, Moment, Time, Workflow, runtime::Error};
use tempfile::TempDir;

use crate::{
    kind::{Event, Rebalance},
    run, stop,
};

const VICTIM: &str = "REBALANCE_VICTIM";
const TIMEOUT: Duration = Duration::from_secs(120);

fn requested(folder: &Path) -> Vec<String> {
    let text = fs::read_to_string(folder.join("requests")).unwrap_or_default();
    text.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
}

/// Runs `test` again in another process, which turns into the program here and is killed during its first move.
async fn killed_in_first_move(test: &str) -> TempDir {
    if let Some(folder) = env::var_os(VICTIM) {
        let result = run(Path::new(&folder), TIMEOUT).await;
        panic!("it was not killed: {result:?}");
    }
    let (folder, start) = (TempDir::new().unwrap(), Instant::now());
    let mut victim = tokio::process::Command::new(env::current_exe().unwrap())
        .arg(test)
        .env(VICTIM, folder.path())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    while requested(folder.path()).is_empty() {
        assert!(victim.try_wait().unwrap().is_none() && start.elapsed() < TIMEOUT, "no move was requested");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    victim.kill().await.unwrap();
    assert_eq!(requested(folder.path()), ["a"]);
    folder
}

#[tokio::test]
async fn a_request_that_arrived_is_not_repeated() {
    let folder = killed_in_first_move("a_request_that_arrived_is_not_repeated").await;
    for _ in 0..2 {
        run(folder.path(), Duration::ZERO).await.unwrap();
        assert_eq!(requested(folder.path()), ["a", "b", "c"]);
    }
}

#[tokio::test]
async fn a_request_that_was_lost_is_made_again() {
    let folder = killed_in_first_move("a_request_that_was_lost_is_made_again").await;
    fs::remove_file(folder.path().join("requests")).unwrap();
    run(folder.path(), Duration::ZERO).await.unwrap();
    assert_eq!(requested(folder.path()), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_stop_reaches_a_run_that_nobody_drives() {
    let folder = killed_in_first_move("a_stop_reaches_a_run_that_nobody_drives").await;
    stop(folder.path()).await.unwrap();
    run(folder.path(), Duration::ZERO).await.unwrap();
    assert_eq!(requested(folder.path()), ["a"]);
    assert!(matches!(stop(folder.path()).await, Err(Error::Refused(_))));
}

#[test]
fn an_engine_that_is_leaving_begins_no_move() {
    let (now, created) = (Time::default(), Event::Created { uid: "u".into(), shards: vec!["a".into()] });
    let state = Rebalance::begin(&Entry::new(1, now, created)).unwrap();
    assert!(state.decide(Moment { now, leaving: false }).is_some());
    assert_eq!(state.decide(Moment { now, leaving: true }), None);
}
