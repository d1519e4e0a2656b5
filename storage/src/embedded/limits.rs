//! Every size and delay of the embedded store.

use std::time::Duration;

/// A segment that has reached this size takes no more frames.
pub const SEGMENT_BYTES: u64 = 64 << 20;
/// The most calls that share one group commit.
pub const GROUP_CALLS: usize = 4096;
/// Roughly how much of the log one `read` goes through.
pub const PAGE_BYTES: u64 = 256 << 10;

/// How far the log runs ahead of the index, which bounds the replay after a crash.
pub const UNINDEXED_BYTES: u64 = 512 << 10;
/// How much may gather in memory before it is handed to the index.
pub const OVERLAY_BYTES: usize = 4 << 20;
/// How long a change stays out of the index when little else is written.
pub const INDEX_DELAY: Duration = Duration::from_secs(1);
/// The size at which a bundle of index rows is split.
pub const BUNDLE_BYTES: usize = 4 << 10;
/// sled's page cache.
pub const SLED_CACHE_BYTES: u64 = 16 << 20;
/// How much is written to sled before it is reopened, which bounds its own recovery.
pub const SLED_REOPEN_BYTES: usize = 4 << 20;

/// How often waits are checked for a dead driver or a caller that has gone.
pub const WAIT_SWEEP: Duration = Duration::from_millis(50);
/// How often the holder tells each client that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Heartbeats missed in a row after which the holder counts as frozen.
pub const MISSED_HEARTBEATS: u32 = 5;
/// The pause between tries at a lock that is changing hands.
pub const RETRY_PAUSE: Duration = Duration::from_millis(4);
/// How many such tries are made. Counted and not timed, so that a process that was itself stopped blames nobody.
pub const RETRIES: u32 = 1000;
