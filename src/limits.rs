//! Every size and delay of the server and its client.

use std::time::Duration;

use rollbook_engine::{Period, Retry};

/// Runs or events in a page, unless the request says how many.
pub const DEFAULT_PAGE: usize = 100;
/// The most runs or events in a page.
pub const LONGEST_PAGE: usize = 10_000;
/// How many of the store's own pages a page of history draws on, which bounds it in bytes.
pub const HISTORY_READS: usize = 32;
/// The latest runs of a name from which a rehearsal takes the times of steps.
pub const TIMED_RUNS: usize = 5;
/// Pieces of work that are named beside a progress bar.
pub const UNDER_WAY_SHOWN: usize = 8;
/// Lines of each of a failed step's streams that are shown as it fails.
pub const OUTPUT_LINES_SHOWN: usize = 20;

/// Bytes in a request's body. A definition's files fit in it, in base64.
pub const BODY_BYTES: usize = 32 << 20;
/// Bytes in the files of the folder of runbooks, which a server keeps in memory.
pub const RUNBOOK_FOLDER_BYTES: usize = 64 << 20;
/// A client gets another second to send its body for each this many bytes.
pub const BODY_BYTES_A_SECOND: f64 = 65_536.0;
/// Bytes in a request's line and headers.
pub const HEADER_BYTES: usize = 64 << 10;
/// Open connections, unless the process may open fewer than twice as many files.
pub const CONNECTIONS: u64 = 4096;
/// Connections that the kernel queues beyond those.
pub const BACKLOG: u32 = 1024;
/// How long a connection may go without showing a token while others wait for its place.
pub const ANONYMOUS_GRACE: Duration = Duration::from_secs(1);
/// How long the rest of a refused request is read, so that its sender gets the answer and not a reset.
pub const LINGER: Duration = Duration::from_secs(2);
/// How long answers under way have once the server is told to stop.
pub const STOP_GRACE: Duration = Duration::from_secs(1);
/// Events that a stream has ready for its client.
pub const EVENTS_AHEAD: usize = 8;
/// How often a quiet stream shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(10);
/// How long a submission may wait for its run.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// How long the store has to answer `/healthz`.
pub const HEALTH_TIMEOUT: Duration = Duration::from_secs(3);
/// Definitions that are read at the same time.
pub const PARALLEL_LOADS: usize = 4;
/// Characters in the shortest token.
pub const SHORTEST_TOKEN: usize = 16;

/// Runs that a server leases and reads at the same time. Few, so that servers which race each get a share.
pub const PARALLEL_CLAIMS: usize = 16;
/// The pause after a call to the store, or a connection, has failed.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a server quarantines a run that cannot be read.
pub const QUARANTINE: Duration = Duration::from_secs(600);
/// How long a server quarantines a run that the store has refused to read or write.
pub const STORE_QUARANTINE: Duration = Duration::from_secs(15);

/// How often a server looks whether the folder of a run that it has left alone has appeared.
pub const FOLDER_RECHECK: Duration = Duration::from_secs(2);
/// How often a server removes its copies of the files of runs that have finished elsewhere.
pub const COPY_SWEEP: Duration = Duration::from_secs(3600);

/// The pause after a write to standard error, in which further lines collect.
pub const OUTPUT_PAUSE: Duration = Duration::from_millis(2);

/// How often a server prunes within its retention time. Each prune may copy the whole store.
pub const PRUNES_A_RETENTION: u32 = 10;
/// The shortest pause between those prunes.
pub const SHORTEST_PRUNE_PAUSE: Duration = Duration::from_secs(1);
/// The longest pause between those prunes.
pub const LONGEST_PRUNE_PAUSE: Duration = Duration::from_secs(86_400);

/// The pauses of the controller while the cluster or the store is out of reach.
pub const CONTROLLER_RETRY: Retry = Retry::endless(Period::millis(500), Period::seconds(30));
/// The pause before the controller reports on a run that has moved, so that a busy run costs few calls.
pub const CONTROLLER_PASS_PAUSE: Duration = Duration::from_millis(500);
/// The first pause before it looks again at a resource that is in trouble. Each next one is twice as long.
pub const FIRST_RECHECK: Duration = Duration::from_secs(5);
/// Groups that it compares with their AWS account at the same time.
pub const PARALLEL_DRIFT_CHECKS: usize = 5;
/// Runs that it starts in a row for drift that does not go away. Something else may be undoing their work.
pub const MENDS_IN_A_ROW: u32 = 3;
/// Waits that a resource's status spells out.
pub const WAITS_IN_STATUS: usize = 3;
/// Bytes in the message of a Kubernetes Event.
pub const EVENT_MESSAGE_BYTES: usize = 1024;

/// How long a client waits for a connection.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client waits for data from the server, and how long it tries to reconnect a lost stream.
pub const SERVER_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a server that is told to stop waits for its steps' requests. Kubernetes kills a pod after 30 seconds.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(20);

/// Progress and log lines that may wait for a reader. Further ones are left out.
pub const UNREAD_OUTPUT_BYTES: usize = 8 << 20;
/// How long a process that was told to leave waits for that reader.
pub const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// How often the output of running steps is read, for `logs --follow` and for a progress bar.
pub const OUTPUT_POLL_INTERVAL: Duration = Duration::from_millis(500);
