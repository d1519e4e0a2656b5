//! Every size and delay of the PostgreSQL store.

use std::ops::RangeInclusive;
use std::time::Duration;

use rollbook_time::{Period, Retry};

/// The lease term: how long a process's leases last after its last renewal, unless the URL says otherwise.
pub const LEASE_SECONDS: u64 = 10;
pub const LEASE_SECONDS_ALLOWED: RangeInclusive<u64> = 1..=3600;
/// How many times a process renews its leases in each term.
pub const RENEWALS: u32 = 5;
/// The fraction of a term that a process relies on. The rest is a margin for clock drift and for starting
/// work.
pub const TRUSTED_SHARE: f64 = 0.8;
/// A renewal times out after a third of a term, or after this time if that is longer.
pub const SHORTEST_RENEWAL_TIMEOUT: Duration = Duration::from_secs(2);

/// The time for connecting to one host, unless the URL says otherwise.
pub const CONNECT_SECONDS: u64 = 10;
/// How long a statement may go unanswered before its connection counts as lost. The timeout doubles after
/// each expiry, because the statement may simply be large.
pub const STATEMENT_TIMEOUT: Retry =
    Retry { attempts: 5, backoff: Period::seconds(10), max_backoff: Period::seconds(160) };
/// How long a call keeps trying before it reports that the store is unreachable.
pub const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// The pauses between attempts, before jitter is applied.
pub const BACKOFF: Retry = Retry::endless(Period::millis(20), Period::seconds(1));
/// How long closing waits for the database. After that, the leases are left to expire.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The most connections for reading. Writing, renewing and listening have one each.
pub const READERS: usize = 4;
/// The most writes in one batch, which also keeps its answer within any socket's buffer.
pub const BATCH_WRITES: usize = 512;
/// A batch that has reached this size takes no more writes.
pub const BATCH_BYTES: usize = 8 << 20;
/// The largest write, well below PostgreSQL's limit for one message.
pub const WRITE_BYTES: usize = 768 << 20;
/// How many runs are pruned in one go, so that appends get their turn.
pub const PRUNED_AT_ONCE: usize = 32;
/// The most records in a page, and the size after which it takes no more.
pub const PAGE_RECORDS: i64 = 1024;
pub const PAGE_BYTES: i64 = 256 << 10;

/// The least time between one process's notifications.
pub const NOTIFY_PAUSE: Duration = Duration::from_millis(20);
/// The topics that fit in one notification, whose limit is 8000 bytes.
pub const NOTIFY_TOPICS: usize = 800;
/// How often all waits are checked, for lost notifications and for leases that have run out.
pub const POLL: Duration = Duration::from_secs(1);
/// The least time between two checks of the waits, so that new waits share a query.
pub const CHECK_PAUSE: Duration = Duration::from_millis(5);
