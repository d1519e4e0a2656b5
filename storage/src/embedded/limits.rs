//! Every size and delay of the embedded store.

use std::time::Duration;

/// A segment that has reached this size takes no more frames. Unit tests have small ones, so that they fill.
pub const SEGMENT_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 64 << 20 };
/// How much of the log a prune copies into one frame, and between two turns of the other calls.
pub const COPY_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// How much is lost to a check when the disk cannot read a byte.
pub const BLOCK_BYTES: u64 = 4 << 10;
/// How often a store that is in use is read before what looks like damage is believed.
pub const CHECK_TRIES: u32 = 3;
/// How often a read-only store is read afresh for one call, while a writer keeps replacing its files.
pub const READ_ONLY_TRIES: u32 = 100;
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
/// How long an index that found no room stays in memory before it tries the disk again.
pub const INDEX_RETRY: Duration = Duration::from_secs(60);
/// The size at which a bundle of index rows is split.
pub const BUNDLE_BYTES: usize = 4 << 10;
/// sled's page cache.
pub const SLED_CACHE_BYTES: u64 = 16 << 20;
/// How much is written to sled before it is reopened, which bounds its own recovery.
pub const SLED_REOPEN_BYTES: usize = 4 << 20;

/// How often the waits that depend on another process are checked for its death,
/// and how often a wait on a read-only store looks at the log.
pub const WAIT_SWEEP: Duration = Duration::from_millis(50);
/// How many other waits may gather before those whose callers have gone are forgotten.
pub const QUIET_WAITS: usize = 256;
/// How often the holder tells each client that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Heartbeats missed in a row after which the holder counts as frozen.
pub const MISSED_HEARTBEATS: u32 = 5;
/// Heartbeats missed in a row after which a client looks whether the holder has been stopped.
pub const HEARTBEATS_BEFORE_HANDOVER: u32 = 2;
/// How long a process that has sent itself SIGSTOP allows for that to take effect.
pub const STOP_DELAY: Duration = Duration::from_millis(200);
/// The pause between tries at a lock that is changing hands.
pub const RETRY_PAUSE: Duration = Duration::from_millis(4);
/// How many such tries are made. Counted and not timed, so that a process that was itself stopped blames nobody.
pub const RETRIES: u32 = 1000;
/// After every so many of them, a client looks whether the holder was stopped while it opened or closed the store.
pub const RETRIES_BEFORE_HANDOVER: u32 = 100;
/// How many times a holder that hands over looks whether sled has released its own lock.
pub const SLED_CLOSE_TRIES: u32 = 250;
