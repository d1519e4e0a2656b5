//! Foreground runs on PostgreSQL.

use crate::{harness::*, transfers::import};

const SHORT_LEASE: &str = "lease_seconds=2";

impl Bed {
    /// Gives the processes that are started from now on a spool in `hosts/NAME`. That host is lost with its folder.
    pub fn move_to_host(&self, name: &str) {
        self.set_env("XDG_STATE_HOME", self.path(format!("hosts/{name}")).to_str().unwrap());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_retried_job_carries_the_run_on_from_another_checkout() {
    let (database, bed) = (Database::start(""), Bed::new());
    let job = "kind: workflow\nname: deploy\nsteps: [{run: act one}, {name: two, run: act two}, {run: 'act \"${PWD##*/}\"'}]";
    bed.set_env("ROLLBOOK_STORE", &database.url(SHORT_LEASE));
    bed.write("first/job.yaml", job);
    bed.move_to_host("first");
    let first = bed.spawn_until("run first/job.yaml --id 4711", "two");
    bed.kill_everything();
    drop(first);
    for folder in ["first", "hosts/first"] {
        std::fs::remove_dir_all(bed.path(folder)).unwrap();
    }

    bed.write("second/job.yaml", job);
    bed.move_to_host("second");
    bed.exits(3, "run second/job.yaml --id 4711");
    bed.status("4711").waits_for("ran on another");
    bed.ok("skip 4711 --step two");
    bed.ok("run second/job.yaml --id 4711");
    bed.write("third/job.yaml", job);
    bed.ok("run third/job.yaml --id 4711");
    bed.saw("one, two, second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_waits_out_a_crash_of_the_database_and_starts_nothing_meanwhile() {
    let mut database = Database::start("");
    let bed =
        Bed::workflow("steps: [{run: act one}, {check: {run: act poll, interval: 20ms}}, {run: act two}]");
    bed.set_env("ROLLBOOK_STORE", &database.url(SHORT_LEASE));
    bed.spoil("poll");
    let run = bed.spawn("run job.yaml --id r");
    bed.await_line("poll");
    database.crash();
    run.await_words("cannot renew the lease");
    bed.exits(4, "list").says("out of reach");
    let mut last = (0, std::time::Instant::now());
    until("the polls to stop", || {
        let polls = bed.ledger().count("poll");
        if polls != last.0 {
            last = (polls, std::time::Instant::now());
        }
        last.1.elapsed().as_secs() >= 2
    });
    bed.mend("poll");
    database.restart("");
    run.exits(0);
    assert_eq!((bed.ledger().count("one"), bed.ledger().count("two")), (1, 1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_process_that_wakes_after_its_lease_starts_nothing_that_it_had_committed() {
    let database = Database::start("");
    let bed = Bed::workflow("steps: [{run: act one}, {name: two, run: act two}]");
    bed.set_env("ROLLBOOK_STORE", &database.url(SHORT_LEASE));
    bed.move_to_host("frozen");
    let frozen = bed.spawn_until("run job.yaml --id r", "one");

    // The commit that intends the second step is held up in the database until its sender is frozen.
    database.sql(
        "CREATE TABLE gate (); CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NEW; END $$;
         CREATE TRIGGER stall BEFORE INSERT ON rollbook.records FOR EACH ROW EXECUTE FUNCTION stall()",
    );
    bed.unstall("one");
    until("the commit", || {
        database.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") != "0"
    });
    frozen.signal(Signal::STOP);
    database.sql("INSERT INTO gate DEFAULT VALUES");

    let (spools, hidden) = (bed.path("hosts/frozen"), bed.path("hosts/hidden"));
    std::fs::rename(&spools, &hidden).unwrap();
    bed.move_to_host("other");
    bed.exits(3, "resume r");
    bed.ok("retry r");
    bed.ok("resume r");
    std::fs::rename(&hidden, &spools).unwrap();
    frozen.signal(Signal::CONT);
    frozen.exits(0).says("lease ran out");
    bed.await_no_process();
    bed.saw("one, two");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_reply_is_lost_repeats_nothing() {
    let (database, bed) = (Database::start(""), Bed::roll("members: [a, b]"));
    let relay = Relay::to(&database);
    bed.set_env("ROLLBOOK_STORE", &relay.url(""));
    let run = bed.spawn_until("run job.yaml", "drain a");
    relay.lose_reply_to("append");
    bed.unstall("drain a");
    run.exits(0);
    assert!(relay.has_lost_reply());
    bed.saw("drain a, patch a, enable a, drain b, patch b, enable b");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_import_that_was_killed_blocks_the_store_until_it_is_repeated() {
    let (database, bed) = (Database::start(""), Bed::workflow("steps: [{run: act one}]"));
    bed.ok("submit job.yaml --id a");
    bed.ok("submit job.yaml --id b");
    bed.write("export", &bed.ok("store export").stdout);
    bed.set_env("ROLLBOOK_STORE", &database.url(SHORT_LEASE));
    bed.ok("list").says("There is no store");
    assert_eq!(database.sql("SELECT count(*) FROM pg_namespace WHERE nspname = 'rollbook'"), "0");
    bed.serve("").stop();
    database.sql(
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
         CREATE TRIGGER fail BEFORE INSERT ON rollbook.runs FOR EACH ROW WHEN (NEW.id = 'b') EXECUTE FUNCTION fail()",
    );
    let killed = import(&bed, "export");
    until("the first run", || database.sql("SELECT count(*) FROM rollbook.runs") == "1");
    killed.kill();
    database.sql("DROP TRIGGER fail ON rollbook.runs");

    for command in ["resume a", "run job.yaml", "store export"] {
        bed.exits(4, command).says("import into this store has not finished");
    }
    import(&bed, "export").exits(0);
    bed.ok("resume --all");
    bed.saw("one, one");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_password_reaches_no_credential_helper() {
    let (database, bed, (_socket, port)) = (Database::start(""), Bed::new(), closed_port());
    bed.set_env("ROLLBOOK_STORE", &database.url(""));
    bed.set_env("PGPASSWORD", PASSWORD);
    bed.set_env("AWS_ENDPOINT_URL", &format!("http://127.0.0.1:{port}"));
    bed.write("helper", "env > seen; exit 1");
    bed.write(".aws/config", "[default]\nregion = eu-west-1\ncredential_process = sh helper");
    let exec =
        "{apiVersion: client.authentication.k8s.io/v1, command: sh, args: [helper], interactiveMode: Never}";
    bed.write(
        ".kube/config",
        &format!(
            "
            current-context: it
            contexts: [{{name: it, context: {{cluster: it, user: it}}}}]
            clusters: [{{name: it, cluster: {{server: 'https://127.0.0.1:{port}'}}}}]
            users: [{{name: it, user: {{exec: {exec}}}}}]
            "
        ),
    );
    for members in ["{ec2: {tags: {role: web}}}", "{kubernetes: pool=web}"] {
        bed.write_roll("job.yaml", &format!("members: {members}"));
        bed.ok("plan job.yaml");
        let seen = bed.read("seen");
        assert!(seen.contains("ROLLBOOK_STORE=postgres://rollbook@") && !seen.contains(PASSWORD), "{seen}");
        bed.remove("seen");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_password_is_in_no_output_and_no_commands_environment() {
    let (database, bed) =
        (Database::start(""), Bed::workflow("steps: [{name: show, run: env}, {approve: Go?}]"));
    let (url, bare) = (database.url(""), database.url("").replace(&format!(":{PASSWORD}"), ""));
    bed.set_env("ROLLBOOK_STORE", &url);
    bed.set_env("PGPASSWORD", PASSWORD);
    bed.set_env("RUST_LOG", "trace");
    for (code, command) in [
        (3, "run job.yaml --id r"),
        (0, "status r"),
        (0, "history r --json"),
        (0, "--help"),
        (0, "run --help"),
        (2, &format!("list {url}")),
        (2, &format!("list --stor={url}")),
        (2, &format!("list --store {url}sslmode=on")),
        (2, &format!("list --store {}", url.replace("://", ":/"))),
        (4, &format!("list --store {url}dbname=missing")),
        (4, &format!("list --store {url}port=1")),
    ] {
        bed.exits(code, command).omits(PASSWORD);
    }
    bed.ok("logs r show").says("ROLLBOOK_STORE=postgres://rollbook@").omits(PASSWORD);
    bed.ok(&format!("list --store {bare}"));
    bed.unset_env("PGPASSWORD");
    bed.exits(4, &format!("list --store {bare}")).says("password");
    assert!(!std::fs::read_to_string(database.path("log")).unwrap().contains(PASSWORD));
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_pooler_in_transaction_mode_is_refused_at_the_start_and_one_in_session_mode_works() {
    let (database, bed) = (Database::start(""), Bed::workflow("steps: [{run: act one}]"));
    // PgBouncer refuses to run as root, and listens only on a socket in this folder.
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let (place, server) =
        (folder.path().display(), format!("host=127.0.0.1 port={} dbname=postgres", database.port));
    let pools = ["transaction", "session"]
        .map(|mode| format!("{mode} = {server} user=rollbook password={PASSWORD} pool_mode={mode}"));
    let settings = format!("unix_socket_dir = {place}\nauth_type = any\nignore_startup_parameters = options");
    bed.write("pooler.ini", &format!("[databases]\n{}\n[pgbouncer]\n{settings}\n", pools.join("\n")));
    std::fs::copy(bed.path("pooler.ini"), folder.path().join("pooler.ini")).unwrap();
    let user = if rustix::process::getuid().is_root() { "-u nobody" } else { "" };
    let _pooler =
        Process::start(&bed, bed.program("/usr/sbin/pgbouncer", &format!("{user} '{place}/pooler.ini'")));
    until("the pooler to listen", || folder.path().join(".s.PGSQL.6432").exists());

    let store = |mode| format!("--store 'postgres:///{mode}?host={place}&port=6432&user=rollbook'");
    bed.exits(4, &format!("run job.yaml {}", store("transaction"))).says("a pooler in transaction mode");
    bed.saw("");
    bed.ok(&format!("run job.yaml {}", store("session")));
    bed.saw("one");
}
