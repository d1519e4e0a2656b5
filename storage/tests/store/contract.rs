//! What every [`Store`] must do. `suite!` turns it into tests for one kind of store.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use rollbook_storage::{
    Error, Query, Store,
    internal::{BLOBS, CellWrite, Commit, Lease, Message, Snapshot, Until, encoded_summary},
};

use crate::support::*;

/// Two handles on one empty store, with the drivers "one" and "two".
pub struct Pair {
    pub one: Arc<dyn Store>,
    pub two: Arc<dyn Store>,
}

/// `$open` is a future of a [`Pair`] and of whatever has to outlive it. An attribute goes on each test.
macro_rules! suite {
    ($(#[$mark:meta])? $module:ident, $open:expr) => {
        $crate::contract::suite!([$(#[$mark])?] $module, $open;
            a_created_run_is_catalogued_and_its_id_is_taken
            a_missing_run_is_an_error
            an_append_must_start_at_the_head
            a_long_run_reads_back_from_any_point
            a_run_has_one_lease_at_a_time
            closing_ends_the_leases_of_that_handle_alone
            lists_filter_and_page_newest_first
            messages_stay_until_answered
            cells_compare_and_set
            a_blob_is_listed_without_its_value_and_outlasts_a_prune
            a_refused_commit_writes_nothing
            one_of_many_racers_wins
            names_and_keys_may_be_any_text
            a_snapshot_replaces_the_last
            waits_end_when_their_condition_holds
            undriven_runs_are_listed_and_waited_for
            pruning_takes_only_finished_runs_that_nobody_drives
            a_pruned_run_is_gone_and_its_id_stays_taken
            what_is_kept_goes_on_after_a_prune
            a_trimmed_run_keeps_its_numbers_and_its_last_record
        );
    };
    ($marks:tt $module:ident, $open:expr; $($test:ident)+) => {
        mod $module {$(
            $crate::contract::suite!($marks $test: $open);
        )+}
    };
    ([$($mark:tt)*] $test:ident: $open:expr) => {
        #[tokio::test]
        $($mark)*
        async fn $test() {
            let (pair, _kept) = $open.await;
            $crate::support::soon($crate::contract::$test(pair)).await;
        }
    };
}
pub(crate) use suite;

pub async fn a_created_run_is_catalogued_and_its_id_is_taken(Pair { one, two }: Pair) {
    one.create(&id("r"), "web", Commit { summary: bytes("new"), ..commit(0, &["a", "b"]) }).await.unwrap();
    let info = two.info(&id("r")).await.unwrap();
    assert_eq!((&*info.name, info.head, info.finished), ("web", 2, false));
    assert_eq!((encoded_summary(&info).clone(), info.driver.as_deref()), (bytes("new"), Some("one")));
    assert_eq!(two.create(&id("r"), "other", commit(0, &["x"])).await, Err(Error::Exists(id("r"))));
    assert_eq!(records(&*two, "r", 0).await, ["a", "b"]);
}

pub async fn a_missing_run_is_an_error(Pair { one, .. }: Pair) {
    let (run, missing) = (id("r"), Some(Error::NoRun(id("r"))));
    assert_eq!(one.info(&run).await.err(), missing);
    assert_eq!(one.read(&run, 0).await.err(), missing);
    assert_eq!(one.acquire(&run).await.err(), missing);
    assert_eq!(one.send(&run, bytes("m")).await.err(), missing);
    assert_eq!(one.inbox(&run).await.err(), missing);
    assert_eq!(one.wait(Until::NewMessage { run, after: 0 }).await.err(), missing);
}

pub async fn an_append_must_start_at_the_head(Pair { one, .. }: Pair) {
    let lease = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    for wrong in [0, 2] {
        assert!(matches!(one.append(&lease, commit(wrong, &["x"])).await, Err(Error::Conflict(_))));
    }
    one.append(&lease, commit(1, &[])).await.unwrap();
    one.append(&lease, commit(1, &["b", ""])).await.unwrap();
    assert_eq!(records(&*one, "r", 0).await, ["a", "b", ""]);
    assert!(one.read(&id("r"), u64::MAX).await.unwrap().is_empty());
}

pub async fn a_long_run_reads_back_from_any_point(Pair { one, two }: Pair) {
    let all: Vec<String> = (0..1500).map(|n| format!("{n:01000}")).collect();
    let lease = one.create(&id("r"), "web", commit(0, &[])).await.unwrap();
    let beside = two.create(&id("s"), "web", commit(0, &[])).await.unwrap();
    for (n, chunk) in (0..).zip(all.chunks(10)) {
        let chunk: Vec<&str> = chunk.iter().map(String::as_str).collect();
        let both =
            tokio::join!(one.append(&lease, commit(n * 10, &chunk)), two.append(&beside, commit(n, &["s"])));
        assert_eq!(both, (Ok(()), Ok(())));
    }
    for after in [0, 1, 259, 260, 261, 777, 1499, 1500] {
        assert!(records(&*one, "r", after as u64).await == all[after..], "after {after}");
    }
}

pub async fn a_run_has_one_lease_at_a_time(Pair { one, two }: Pair) {
    let first = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    for store in [&one, &two] {
        assert_eq!(store.acquire(&id("r")).await, Err(Error::Driven { run: id("r"), driver: "one".into() }));
    }
    one.release(&first).await.unwrap();
    assert_eq!(one.append(&first, commit(1, &["x"])).await, Err(Error::Fenced(id("r"))));

    let second = two.acquire(&id("r")).await.unwrap();
    assert!(second.epoch > first.epoch);
    one.release(&first).await.unwrap();
    assert_eq!(one.append(&first, commit(1, &["x"])).await, Err(Error::Fenced(id("r"))));
    two.append(&second, commit(1, &["b"])).await.unwrap();
}

pub async fn closing_ends_the_leases_of_that_handle_alone(Pair { one, two }: Pair) {
    let ended = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    let kept = two.create(&id("s"), "web", commit(0, &["a"])).await.unwrap();
    let (moved, ()) =
        tokio::join!(two.wait(Until::RunMoves { run: id("r"), head: 1, driven: true }), one.close());
    moved.unwrap();
    assert_eq!(two.append(&ended, commit(1, &["x"])).await, Err(Error::Fenced(id("r"))));
    assert!(two.acquire(&id("r")).await.unwrap().epoch > ended.epoch);
    two.append(&kept, commit(1, &["b"])).await.unwrap();
}

pub async fn lists_filter_and_page_newest_first(Pair { one, .. }: Pair) {
    let mut leases = Vec::new();
    for (run, name, finished) in
        [("d", "web", true), ("a", "web2", false), ("c", "web", false), ("b", "db", true)]
    {
        leases.push(one.create(&id(run), name, Commit { finished, ..commit(0, &["a"]) }).await.unwrap());
    }
    let (all, web) = (Query::default, || Query { name: Some("web".into()), ..Query::default() });
    assert_eq!(listed(&*one, all()).await, ["b", "c", "a", "d"]);
    assert_eq!(listed(&*one, web()).await, ["c", "d"]);
    assert_eq!(listed(&*one, Query { unfinished: true, ..all() }).await, ["c", "a"]);
    assert_eq!(listed(&*one, Query { unfinished: true, ..web() }).await, ["c"]);
    let before = Some(one.info(&id("c")).await.unwrap().number);
    assert_eq!(listed(&*one, Query { before, limit: Some(1), ..all() }).await, ["a"]);
    assert!(listed(&*one, Query { before: Some(0), ..all() }).await.is_empty());

    one.append(&leases[0], commit(1, &["reopened"])).await.unwrap();
    one.append(&leases[2], Commit { finished: true, ..commit(1, &[]) }).await.unwrap();
    assert_eq!(listed(&*one, Query { unfinished: true, ..web() }).await, ["d"]);
}

pub async fn messages_stay_until_answered(Pair { one, two }: Pair) {
    let lease = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    let first = two.send(&id("r"), bytes("pause")).await.unwrap();
    let second = one.send(&id("r"), bytes("cancel")).await.unwrap();
    assert!(0 < first && first < second);
    one.append(&lease, Commit { answered: vec![first], ..commit(1, &["b"]) }).await.unwrap();
    assert_eq!(one.inbox(&id("r")).await.unwrap(), [Message { id: second, body: bytes("cancel") }]);
    one.append(&lease, Commit { answered: vec![second], ..commit(2, &[]) }).await.unwrap();
    assert!(two.send(&id("r"), bytes("again")).await.unwrap() > second);
}

pub async fn cells_compare_and_set(Pair { one, two }: Pair) {
    let writes = ["lock/b", "lock/a", "locks", "claim"].map(|key| set(key, Some(0), Some("1")));
    one.write_cells(writes.to_vec()).await.unwrap();
    let keys: Vec<_> = two.cells("lock/").await.unwrap().into_iter().map(|cell| cell.key).collect();
    assert_eq!(keys, ["lock/a", "lock/b"]);
    assert_eq!(two.first_cells("lock/", 1).await.unwrap(), two.cells("lock/a").await.unwrap());

    let old = two.cell("claim").await.unwrap().unwrap().version;
    let refused = one.write_cells(vec![set("locks", None, None), set("claim", Some(0), Some("2"))]).await;
    assert!(matches!(refused, Err(Error::Conflict(_))));
    assert_eq!(one.cells("").await.unwrap().len(), 4);

    one.write_cells(vec![set("claim", Some(old), None), set("claim", Some(0), Some("3"))]).await.unwrap();
    let new = two.cell("claim").await.unwrap().unwrap();
    assert!(new.version > old && new.value == bytes("3"));
    one.write_cells(vec![set("claim", None, None)]).await.unwrap();
    assert_eq!(two.cell("claim").await, Ok(None));
}

pub async fn a_refused_commit_writes_nothing(Pair { one, .. }: Pair) {
    let cells = vec![set("free", Some(0), Some("1")), set("absent", Some(7), Some("1"))];
    let refused = one.create(&id("r"), "web", Commit { cells: cells.clone(), ..commit(0, &["a"]) }).await;
    assert!(matches!(refused, Err(Error::Conflict(_))));

    let lease = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    let answered = vec![one.send(&id("r"), bytes("m")).await.unwrap()];
    let before = one.info(&id("r")).await;
    let refused = one.append(&lease, Commit { cells, answered, finished: true, ..commit(1, &["b"]) }).await;
    assert!(matches!(refused, Err(Error::Conflict(_))));
    assert_eq!(one.info(&id("r")).await, before);
    assert_eq!((one.inbox(&id("r")).await.unwrap().len(), one.cell("free").await), (1, Ok(None)));
}

pub async fn one_of_many_racers_wins(Pair { one, two }: Pair) {
    let (racers, run) = (|| [&one, &two].into_iter().cycle().take(32), id("r"));
    let created = join_all(racers().map(|store| store.create(&run, "web", commit(0, &["a"])))).await;
    assert_eq!(created.iter().flatten().count(), 1);
    let locked =
        join_all(racers().map(|store| store.write_cells(vec![set("lock", Some(0), Some("x"))]))).await;
    assert_eq!(locked.iter().flatten().count(), 1);
}

pub async fn names_and_keys_may_be_any_text(Pair { one, two }: Pair) {
    let noise: String = (0..1000).map(|_| format!("{:x}", rand::random::<u32>())).collect();
    let odd = format!("\0'%\\é{noise}");
    assert_eq!(one.info(&id("\0")).await, Err(Error::NoRun(id("\0"))));
    let cells = ["/b", "/a", "0"].map(|end| set(&format!("{odd}{end}"), Some(0), Some(end))).to_vec();
    one.create(&id("r"), &odd, Commit { cells, ..commit(0, &["a"]) }).await.unwrap();
    assert_eq!(listed(&*two, Query { name: Some(odd.clone()), ..Query::default() }).await, ["r"]);
    let found = two.cells(&format!("{odd}/")).await.unwrap();
    assert_eq!(found.into_iter().map(|cell| cell.value).collect::<Vec<_>>(), [bytes("/a"), bytes("/b")]);
}

pub async fn a_snapshot_replaces_the_last(Pair { one, two }: Pair) {
    one.create(&id("r"), "web", commit(0, &["a", "b"])).await.unwrap();
    assert_eq!(two.snapshot(&id("r")).await, Ok(None));
    for seq in [1, 2] {
        let snapshot = Snapshot { seq, state: bytes(&"s".repeat(seq as usize * 300_000)) };
        one.save_snapshot(&id("r"), snapshot.clone()).await.unwrap();
        assert!(two.snapshot(&id("r")).await == Ok(Some(snapshot)));
    }
}

pub async fn waits_end_when_their_condition_holds(Pair { one, two }: Pair) {
    let run = id("r");
    let lease = two.create(&run, "web", commit(0, &["a"])).await.unwrap();
    let moves = |head, driven| Until::RunMoves { run: id("r"), head, driven };
    let steps = [
        (moves(1, true), two.append(&lease, commit(1, &["b"]))),
        (moves(2, true), two.release(&lease)),
        (moves(2, false), two.acquire(&run).map(|lease| lease.map(drop)).boxed()),
        (
            Until::NewMessage { run: id("r"), after: 0 },
            two.send(&run, bytes("m")).map(|id| id.map(drop)).boxed(),
        ),
        (
            Until::CellChanges { key: "k".into(), version: 0 },
            two.write_cells(vec![set("k", None, Some("v"))]),
        ),
    ];
    for (until, cause) in steps {
        let mut wait = pin!(one.wait(until.clone()));
        tokio::select! {
            biased;
            early = &mut wait => panic!("{until:?} ended early: {early:?}"),
            _ = async { (one.info(&run).await, one.info(&run).await) } => {}
        }
        cause.await.unwrap();
        wait.await.unwrap();
        one.wait(until).await.unwrap();
    }
}

pub async fn undriven_runs_are_listed_and_waited_for(Pair { one, two }: Pair) {
    let undriven = || Query { undriven: true, ..Query::default() };
    let ends_after = async |except: &[&str], cause: BoxFuture<'_, ()>| {
        let except = except.iter().map(|run| id(run)).collect();
        let mut wait = pin!(one.wait(Until::Undriven { except }));
        tokio::select! {
            biased;
            early = &mut wait => panic!("the wait ended early: {early:?}"),
            _ = async { (one.cell("k").await, one.cell("k").await) } => {}
        }
        cause.await;
        wait.await.unwrap();
    };
    let done = two.create(&id("done"), "web", Commit { finished: true, ..commit(0, &["a"]) }).await.unwrap();
    two.release(&done).await.unwrap();
    one.create(&id("driven"), "web", commit(0, &["a"])).await.unwrap();
    let left = two.create(&id("left"), "db", commit(0, &["a"])).await.unwrap();
    assert!(listed(&*one, undriven()).await.is_empty());

    ends_after(&[], async { two.release(&left).await.unwrap() }.boxed()).await;
    assert_eq!(listed(&*one, undriven()).await, ["left"]);
    let reopen_and_leave = async {
        let lease = two.acquire(&id("done")).await.unwrap();
        two.append(&lease, commit(1, &["reopened"])).await.unwrap();
        two.close().await;
    };
    ends_after(&["left"], reopen_and_leave.boxed()).await;

    assert_eq!(listed(&*one, undriven()).await, ["left", "done"]);
    assert_eq!(listed(&*one, Query { limit: Some(1), ..undriven() }).await, ["left"]);
    assert_eq!(listed(&*one, Query { name: Some("web".into()), ..undriven() }).await, ["done"]);
    let before = Some(one.info(&id("left")).await.unwrap().number);
    assert_eq!(listed(&*one, Query { before, ..undriven() }).await, ["done"]);
    one.acquire(&id("done")).await.unwrap();
    assert_eq!(listed(&*one, undriven()).await, ["left"]);
}

/// Stores a finished run that nobody drives.
async fn ended(store: &dyn Store, run: &str) -> Lease {
    let lease = store.create(&id(run), "web", Commit { finished: true, ..commit(0, &["a"]) }).await.unwrap();
    store.release(&lease).await.unwrap();
    lease
}

pub async fn pruning_takes_only_finished_runs_that_nobody_drives(Pair { one, two }: Pair) {
    for run in ["old", "older", "unasked"] {
        ended(&*two, run).await;
    }
    two.create(&id("driven"), "web", Commit { finished: true, ..commit(0, &["a"]) }).await.unwrap();
    two.release(&two.create(&id("open"), "web", commit(0, &["a"])).await.unwrap()).await.unwrap();
    let asked = ["older", "driven", "open", "unknown", "old", "older"].map(id);
    assert_eq!(one.prune(&asked).await, Ok(vec![id("older"), id("old")]));
    assert_eq!(one.prune(&asked).await, Ok(vec![]));
    assert_eq!(listed(&*two, Query::default()).await, ["open", "driven", "unasked"]);
    assert_eq!(listed(&*two, Query { name: Some("web".into()), ..Query::default() }).await.len(), 3);
}

pub async fn a_pruned_run_is_gone_and_its_id_stays_taken(Pair { one, two }: Pair) {
    let (run, lease) = (id("r"), ended(&*two, "r").await);
    let (number, pruned) = (two.info(&run).await.unwrap().number, Some(Error::Pruned(id("r"))));
    two.save_snapshot(&run, Snapshot { seq: 1, state: bytes("state") }).await.unwrap();
    let (waited, gone) = tokio::join!(
        two.wait(Until::RunMoves { run: id("r"), head: 1, driven: false }),
        one.prune(std::slice::from_ref(&run))
    );
    assert_eq!((waited.err(), gone), (pruned.clone(), Ok(vec![id("r")])));

    assert_eq!(two.create(&run, "web", commit(0, &["x"])).await, Err(Error::Exists(id("r"))));
    assert_eq!(two.info(&run).await.err(), pruned);
    assert_eq!(two.read(&run, 0).await.err(), pruned);
    assert_eq!(two.acquire(&run).await.err(), pruned);
    assert_eq!(two.append(&lease, commit(1, &["x"])).await.err(), pruned);
    assert_eq!(two.snapshot(&run).await.err(), pruned);
    assert_eq!(two.send(&run, bytes("m")).await.err(), pruned);
    assert_eq!(two.inbox(&run).await.err(), pruned);
    assert_eq!(two.release(&lease).await, Ok(()));
    ended(&*two, "s").await;
    assert!(two.info(&id("s")).await.unwrap().number > number);
}

pub async fn what_is_kept_goes_on_after_a_prune(Pair { one, two }: Pair) {
    let cells = vec![set("note", None, Some("kept")), set("lock", None, Some("x"))];
    let large = "x".repeat(100_000);
    let old = one.create(&id("old"), "web", Commit { cells, finished: true, ..commit(0, &[&large]) }).await;
    one.release(&old.unwrap()).await.unwrap();
    let version = one.cell("lock").await.unwrap().unwrap().version;
    one.write_cells(vec![set("lock", None, None)]).await.unwrap();
    let (run, lease) = (id("r"), two.create(&id("r"), "web", commit(0, &["a"])).await.unwrap());
    let (_, answered) = (one.send(&run, bytes("waiting")).await, one.send(&run, bytes("m")).await.unwrap());
    let last = Commit { answered: vec![answered], summary: bytes("s"), ..commit(1, &["b"]) };
    two.append(&lease, last).await.unwrap();

    let view = async || (two.info(&run).await, two.inbox(&run).await, two.cells("").await);
    let before = view().await;
    assert_eq!(one.prune(&[id("old")]).await, Ok(vec![id("old")]));
    assert_eq!(view().await, before);
    two.append(&lease, commit(2, &["c"])).await.unwrap();
    assert_eq!(records(&*one, "r", 0).await, ["a", "b", "c"]);
    assert!(one.send(&run, bytes("m")).await.unwrap() > answered);
    one.write_cells(vec![set("lock", Some(0), Some("y"))]).await.unwrap();
    assert!(one.cell("lock").await.unwrap().unwrap().version > version);
}

pub async fn a_blob_is_listed_without_its_value_and_outlasts_a_prune(Pair { one, two }: Pair) {
    let write = |name: &str, value: Option<&[u8]>| CellWrite {
        key: format!("{BLOBS}{name}"),
        expect: None,
        value: value.map(|value| value.to_vec().into()),
    };
    let large = vec![7; 300_000];
    one.write_cells(vec![write("a", Some(&large)), write("b", Some(b"b")), write("c", Some(b""))])
        .await
        .unwrap();
    one.write_cells(vec![write("b", None)]).await.unwrap();
    one.prune(&[]).await.unwrap();
    for cells in [two.cells(BLOBS).await.unwrap(), two.contents().await.unwrap().cells] {
        assert_eq!(
            Vec::from_iter(cells.iter().map(|cell| (&*cell.key, cell.value.len()))),
            [("blob/a", 0), ("blob/c", 0)]
        );
    }
    assert_eq!(two.cell("blob/a").await.unwrap().unwrap().value, large);
    assert_eq!(two.cell("blob/b").await.unwrap(), None);
    assert!(two.cell("blob/c").await.unwrap().unwrap().value.is_empty());
}

pub async fn a_trimmed_run_keeps_its_numbers_and_its_last_record(Pair { one, two }: Pair) {
    let (run, lease) = (id("r"), two.create(&id("r"), "web", commit(0, &["a", "b"])).await.unwrap());
    let answered = vec![one.send(&run, bytes("m")).await.unwrap()];
    two.append(&lease, Commit { answered, ..commit(2, &["c"]) }).await.unwrap();
    two.append(&lease, commit(3, &["d", "e", "f"])).await.unwrap();
    for through in [4, 2, 6, 7] {
        one.trim(&run, through).await.unwrap();
    }
    for has_compacted in [false, true] {
        assert_eq!(one.read(&run, 3).await, Err(Error::Trimmed { run: run.clone(), through: 4 }));
        assert_eq!(records(&*one, "r", 4).await, ["e", "f"], "{has_compacted}");
        assert_eq!(one.info(&run).await.map(|info| (info.trimmed, info.head)), Ok((4, 6)));
        assert_eq!(one.inbox(&run).await, Ok(Vec::new()));
        one.prune(&[]).await.unwrap();
    }
    two.append(&lease, commit(6, &["g"])).await.unwrap();
    assert_eq!(records(&*one, "r", 4).await, ["e", "f", "g"]);
    assert_eq!(one.trim(&id("missing"), 1).await, Err(Error::NoRun(id("missing"))));
}
