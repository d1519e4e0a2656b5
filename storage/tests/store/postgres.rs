//! What the PostgreSQL store promises beyond the contract.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rollbook_storage::{
    Error, Postgres, Query, Store, Target,
    internal::{Backend, Commit, Until, store_id},
};

use crate::bed::{Database, PASSWORD, Relay};
use crate::contract::Pair;
use crate::support::*;

async fn try_open(url: &str, driver: &str) -> Result<Postgres, Error> {
    Postgres::open(Target::new(url, &|_| None).unwrap(), driver).await
}

async fn connect(url: &str, driver: &str) -> Postgres {
    try_open(url, driver).await.unwrap()
}

async fn open_existing(url: &str) -> Result<Option<Postgres>, Error> {
    Postgres::open_existing(Target::new(url, &|_| None).unwrap(), "reader").await
}

pub async fn pair() -> (Pair, Database) {
    let database = Database::start("");
    let open = async |driver| Arc::new(connect(&database.url("lease_seconds=600"), driver).await);
    (Pair { one: open("one").await, two: open("two").await }, database)
}

async fn until(check: impl Fn() -> bool) {
    soon(async {
        while !check() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn processes_that_start_together_make_one_schema_and_a_newer_one_is_refused() {
    let database = Database::start("-c default_transaction_isolation=serializable");
    let url = database.url("");
    let stores = join_all((0..8).map(|_| connect(&url, "one"))).await;
    assert!(stores.iter().all(|store| store_id(store) == store_id(&stores[0])));

    database.sql("UPDATE rollbook.store SET version = version + 1");
    let refusals = [
        try_open(&url, "late").await.err(),
        stores[0].create(&id("r"), "web", commit(0, &["a"])).await.err(),
    ];
    for refusal in refusals {
        assert!(
            matches!(&refusal, Some(Error::Unusable(why)) if why.contains("upgrade rollbook")),
            "{refusal:?}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_who_only_owns_the_schema_can_use_it() {
    let database = Database::start("");
    database.sql(&format!("CREATE USER plain PASSWORD '{PASSWORD}'"));
    let url = database.url("user=plain");
    assert!(try_open(&url, "one").await.unwrap_err().to_string().contains("permission denied"));
    database.sql("CREATE SCHEMA rollbook AUTHORIZATION plain");
    connect(&url, "one").await.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn looking_for_a_store_creates_no_schema() {
    let database = Database::start("");
    let url = database.url("");
    assert!(open_existing(&url).await.unwrap().is_none());
    assert_eq!(database.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'rollbook'"), "0");
    connect(&url, "one").await;
    open_existing(&url).await.unwrap().unwrap().create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_user_who_cannot_write_can_read_and_wait() {
    let (Pair { one, .. }, database) = pair().await;
    database.sql(&format!(
        "CREATE USER selects PASSWORD '{PASSWORD}';
         GRANT USAGE ON SCHEMA rollbook TO selects;
         GRANT SELECT ON ALL TABLES IN SCHEMA rollbook TO selects;
         CREATE USER reads SUPERUSER PASSWORD '{PASSWORD}';
         ALTER USER reads SET default_transaction_read_only = on"
    ));
    for (user, words) in [("selects", "permission denied"), ("reads", "is read-only")] {
        let reader = open_existing(&database.url(&format!("user={user}"))).await.unwrap().unwrap();
        let run = id(user);
        let lease = one.create(&run, "web", commit(0, &["a"])).await.unwrap();
        let moved = reader.wait(Until::RunMoves { run: run.clone(), head: 1, driven: true });
        soon(async { tokio::try_join!(moved, one.append(&lease, commit(1, &["b"]))) }).await.unwrap();
        assert_eq!(records(&reader, user, 0).await, ["a", "b"]);
        assert_eq!(reader.contents().await, one.contents().await);
        assert_eq!(reader.snapshot(&run).await, Ok(None));
        for error in [reader.send(&run, bytes("m")).await.err(), reader.acquire(&run).await.err()] {
            assert!(matches!(&error, Some(Error::Unusable(why)) if why.contains(words)), "{error:?}");
        }
        reader.close().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_standby_is_not_read() {
    let mut database = Database::start("");
    connect(&database.url(""), "one").await.close().await;
    database.crash();
    std::fs::write(database.path("data/standby.signal"), "").unwrap();
    // The test bed waits for a primary's startup message, so this setting puts that message in every log
    // line.
    let settings = database.path("data/postgresql.auto.conf");
    std::fs::write(settings, "log_line_prefix = 'ready to accept connections '").unwrap();
    database.restart("");
    let log = database.path("log");
    until(|| std::fs::read_to_string(&log).unwrap().contains("accept read-only connections")).await;
    let error = open_existing(&database.url("")).await.unwrap_err().to_string();
    assert!(error.contains("is a standby"), "{error}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn each_sslmode_checks_what_libpq_checks() {
    let mut database = Database::start("");
    let (folder, port) = (database.path("").display().to_string(), database.port);
    let check = async |cases: &[(&str, &str)]| {
        for (query, words) in cases {
            let url = format!("postgres://rollbook:{PASSWORD}@localhost:{port}/postgres?{query}");
            let outcome = try_open(&url.replace('~', &folder), "one").await;
            let said = outcome.map_or_else(|error| error.to_string(), |_| "connected".into());
            assert!(said.contains(words) && !said.contains(PASSWORD), "{query}: {said}");
        }
    };
    database.sql("CREATE USER certified SUPERUSER");
    check(&[
        ("sslmode=verify-full&sslrootcert=~ca.crt&channel_binding=require", "connected"),
        ("sslmode=verify-full&sslrootcert=~ca.crt&host=127.0.0.1", "not valid for name"),
        ("sslmode=verify-ca&sslrootcert=~ca.crt&host=127.0.0.1", "connected"),
        ("sslmode=verify-ca&sslrootcert=~self.crt", "UnknownIssuer"),
        ("sslmode=require&sslrootcert=~self.crt", "UnknownIssuer"),
        ("sslrootcert=system", "UnknownIssuer"),
        ("sslmode=require", "connected"),
        ("user=certified&sslcert=~client.crt&sslkey=~client.key", "connected"),
        ("user=certified&sslmode=require", "requires a valid client certificate"),
        ("password=wrong", "password authentication failed"),
        ("password=wrong&host=~", "connected"),
        (&format!("host=~,localhost&port=1,{port}"), "connected"),
    ])
    .await;
    database.restart("-c ssl_cert_file=../self.crt -c ssl_key_file=../self.key");
    check(&[
        ("sslmode=verify-full&sslrootcert=~self.crt", "connected"),
        ("sslmode=verify-full&sslrootcert=~ca.crt", "invalid peer certificate"),
    ])
    .await;
    database.restart("-c ssl=off");
    check(&[("sslmode=require", "does not support TLS"), ("", "connected")]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_write_whose_reply_is_lost_takes_effect_once() {
    let database = Database::start("");
    let relay = Relay::to(&database);
    let (store, run) = (connect(&relay.url("lease_seconds=600"), "one").await, id("r"));
    relay.lose_reply_to("created");
    let lease = store.create(&run, "web", commit(0, &["created"])).await.unwrap();
    assert!(relay.has_lost_reply());
    relay.lose_reply_to("appended");
    let cells = vec![set("lock", Some(0), Some("r"))];
    store.append(&lease, Commit { cells, ..commit(1, &["appended"]) }).await.unwrap();
    assert!(relay.has_lost_reply());
    relay.lose_reply_to("posted");
    store.send(&run, bytes("posted")).await.unwrap();
    assert!(relay.has_lost_reply());
    assert_eq!(records(&store, "r", 0).await, ["created", "appended"]);
    assert_eq!(store.inbox(&run).await.unwrap().len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lease_whose_caller_has_gone_is_given_back() {
    let database = Database::start("");
    let relay = Relay::to(&database);
    let (store, run) = (connect(&relay.url("lease_seconds=600"), "one").await, id("r"));
    relay.lose_reply_to("created");
    let is_sent = async {
        while !relay.has_lost_reply() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = is_sent => {}
        answer = store.create(&run, "web", commit(0, &["created"])) => panic!("{answer:?}"),
    }
    soon(store.wait(Until::Undriven { except: Vec::new() })).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_process_that_is_cut_off_doubts_its_lease_before_it_loses_it_and_then_starts_anew() {
    let database = Database::start("");
    let relay = Relay::to(&database);
    let one = connect(&relay.url("lease_seconds=2"), "one").await;
    let two = connect(&database.url("lease_seconds=600"), "two").await;
    let lost = one.create(&id("r"), "web", commit(0, &["a"])).await.unwrap();
    let lease_guard = one.lease_guard(&lost);
    until(|| lease_guard.is_valid()).await;

    relay.cut();
    let taken = soon(async {
        loop {
            two.wait(Until::Undriven { except: Vec::new() }).await.unwrap();
            if let Ok(lease) = two.acquire(&id("r")).await {
                break lease;
            }
        }
    })
    .await;
    assert!(!lease_guard.is_valid());
    two.append(&taken, commit(1, &["b"])).await.unwrap();

    // The old connections stay silent, so each has to time out.
    relay.heal();
    soon(lease_guard.ended()).await;
    let (run, other) = (id("r"), id("s"));
    let (late, info, fresh) = tokio::join!(
        one.append(&lost, commit(2, &["x"])),
        one.info(&run),
        one.create(&other, "web", commit(0, &["a"]))
    );
    assert_eq!((late, info.unwrap().driver.as_deref()), (Err(Error::Fenced(run)), Some("two")));
    let lease_guard = one.lease_guard(&fresh.unwrap());
    until(|| lease_guard.is_valid()).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn commits_leases_and_waits_outlast_a_crash_of_a_database_that_would_not_sync() {
    let mut database = Database::start("-c synchronous_commit=off -c wal_writer_delay=10s");
    let (store, run) = (connect(&database.url("lease_seconds=1"), "one").await, id("r"));
    let lease = store.create(&run, "web", commit(0, &["a"])).await.unwrap();
    let lease_guard = store.lease_guard(&lease);
    let outage = async {
        store.append(&lease, commit(1, &["b"])).await.unwrap();
        database.crash();
        until(|| !lease_guard.is_valid()).await;
        database.restart("");
        until(|| lease_guard.is_valid()).await;
        store.append(&lease, commit(2, &["c"])).await.unwrap();
        // No notification is sent for this change, so polling must find it.
        database.sql("INSERT INTO rollbook.messages SELECT number, 1, 'm' FROM rollbook.runs");
    };
    soon(async { tokio::join!(store.wait(Until::NewMessage { run, after: 0 }), outage) }).await.0.unwrap();
    assert_eq!(records(&store, "r", 0).await, ["a", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn appends_share_commits_and_one_that_fails_spares_the_rest() {
    let (Pair { one, .. }, database) = pair().await;
    let runs: Vec<_> = (0..1000).map(|n| id(&format!("r{n}"))).collect();
    let leases = join_all(runs.iter().map(|run| one.create(run, "web", commit(0, &["a"])))).await;
    let append = async |n: usize, after, record| {
        one.append(leases[n].as_ref().unwrap(), commit(after, &[record])).await
    };
    let answers = join_all((0..1000).map(|n| append(n, if n == 7 { 5 } else { 1 }, "b"))).await;
    assert!(matches!(answers[7], Err(Error::Conflict(_))));
    assert_eq!(answers.iter().flatten().count(), 999);
    let commits = database.sql("SELECT count(DISTINCT xmin::text) FROM rollbook.records WHERE seq = 2");
    assert!(commits.parse::<u32>().unwrap() <= 50, "{commits} commits");

    database.sql("ALTER TABLE rollbook.records ADD CHECK (body <> 'poison')");
    let answers = join_all([append(0, 2, "c"), append(1, 2, "poison"), append(2, 2, "c")]).await;
    assert!(matches!(answers[..], [Ok(()), Err(Error::Unusable(_)), Ok(())]), "{answers:?}");
    assert_eq!(listed(&*one, Query::default()).await.len(), 1000);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_in_opposite_orders_do_not_deadlock() {
    let (Pair { one, two }, database) = pair().await;
    let keys: Vec<String> = (0..40).map(|n| format!("k{n}")).collect();
    for key in &keys {
        one.create(&id(key), "web", commit(0, &["a"])).await.unwrap();
    }
    let churn = async |store: &dyn Store, keys: Vec<&String>| {
        for round in 0..30 {
            let value = (round % 2 == 0).then_some("v");
            let cells = join_all(keys.iter().map(|key| store.write_cells(vec![set(key, None, value)]))).await;
            let mail = join_all(keys.iter().map(async |key| store.send(&id(key), bytes("m")).await)).await;
            assert!(cells.iter().all(Result::is_ok) && mail.iter().all(Result::is_ok));
        }
    };
    tokio::join!(churn(&*one, keys.iter().collect()), churn(&*two, keys.iter().rev().collect()));
    assert_eq!(one.inbox(&id("k0")).await.unwrap().len(), 60);
    assert!(!std::fs::read_to_string(database.path("log")).unwrap().contains("deadlock"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_record_that_is_missing_is_an_error() {
    let (Pair { one, .. }, database) = pair().await;
    one.create(&id("r"), "web", commit(0, &["a", "b", "c"])).await.unwrap();
    database.sql("DELETE FROM rollbook.records WHERE seq = 2");
    assert!(one.read(&id("r"), 0).await.unwrap_err().to_string().contains("run r has lost its record 2"));
}
