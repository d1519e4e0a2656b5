//! Every size and delay of the embedded store.

use std::time::Duration;

/// A segment that has reached this size takes no more frames. Unit tests use a small size, so that segments
/// fill up.
pub const SEGMENT_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 64 << 20 };
/// The most padding that a busy writer puts after the end of the log.
pub const PADDING_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 256 << 10 };
/// How much a writer commits before it counts as busy.
pub const BYTES_BEFORE_PADDING: u64 = if cfg!(test) { 512 } else { 32 << 10 };
/// How much of the log a compaction copies into one frame, and in one slice between other calls.
pub const COPY_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// When the disk cannot read a byte, a check skips a block of this size.
pub const BLOCK_BYTES: u64 = 4 << 10;
/// How many times a store that is in use is read before apparent damage is reported.
pub const CHECK_TRIES: u32 = 3;
/// How many times a read-only store is reloaded for one call, while a writer keeps replacing its files.
pub const READ_ONLY_TRIES: u32 = 100;
/// The most calls that share one group commit.
pub const GROUP_CALLS: usize = 4096;
/// Roughly how much of the log one `read` goes through.
pub const PAGE_BYTES: u64 = 256 << 10;

/// How far the log may run ahead of the index. This bounds the replay after a crash.
pub const UNINDEXED_BYTES: u64 = 512 << 10;
/// How many bytes of index changes may collect in memory before they must be flushed.
pub const OVERLAY_BYTES: usize = 4 << 20;
/// How long a change waits to be flushed to the index when little else is written.
pub const INDEX_DELAY: Duration = Duration::from_secs(1);
/// How long an index that could not be written stays in memory before the disk is tried again.
pub const INDEX_RETRY: Duration = Duration::from_secs(60);
/// The size at which a bundle of index rows is split.
pub const BUNDLE_BYTES: usize = 4 << 10;
/// A row of this size, such as a large fleet's list, gets a bundle of its own.
pub const LARGE_ROW_BYTES: usize = 4 * BUNDLE_BYTES;
/// sled's page cache.
pub const SLED_CACHE_BYTES: u64 = 4 << 20;
/// How much is written to sled before it is reopened, which bounds its own recovery.
pub const SLED_REOPEN_BYTES: usize = 4 << 20;

/// How often waits that depend on another process check whether it has died, and how often a wait on a
/// read-only store polls the log.
pub const WAIT_SWEEP: Duration = Duration::from_millis(50);
/// The least number of new waits between two purges of the waits whose callers have gone.
pub const WAITS_BETWEEN_PURGES: usize = 256;
/// How often the writer tells each client that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// Heartbeats missed in a row after which the writer counts as frozen.
pub const MISSED_HEARTBEATS: u32 = 5;
/// After this many missed heartbeats in a row, a client checks whether the writer's process has been stopped.
pub const HEARTBEATS_BEFORE_HANDOVER: u32 = 2;
/// How long a process that has sent itself SIGSTOP allows for that to take effect.
pub const STOP_DELAY: Duration = Duration::from_millis(200);
/// The pause between attempts to reach a writer or take the lock while the writer is changing.
pub const RETRY_PAUSE: Duration = Duration::from_millis(4);
/// How many such attempts are made. The limit is a count and not a time, so that a process which was itself
/// suspended does not report a timeout.
pub const RETRIES: u32 = 1000;
/// After every so many attempts, a client checks whether the writer was stopped while opening or closing the
/// store.
pub const RETRIES_BEFORE_HANDOVER: u32 = 100;
/// How many times a writer checks, during a handover, whether sled has released its own lock.
pub const SLED_CLOSE_TRIES: u32 = 250;
