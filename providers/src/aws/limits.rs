//! Limits and timeouts for calls to AWS.

use crate::prelude::*;

/// Retries of throttled calls and transient errors. `AWS_MAX_ATTEMPTS` overrides the number of attempts.
pub const RETRY: Retry =
    Retry { attempts: 8, backoff: Period::millis(250), max_backoff: Period::seconds(20) };

/// The timeout of one request.
pub const REQUEST: Period = Period::seconds(60);

/// The timeout of the instance metadata service. It is short because outside EC2 nothing answers.
pub const METADATA: Duration = Duration::from_secs(5);

/// How long credentials with no expiry are used before their files are read again.
pub const CREDENTIALS_AGE: Duration = Duration::from_secs(300);

/// The most profiles in one chain of assumed roles.
pub const ROLE_CHAIN: usize = 16;

/// The largest reply that is accepted.
pub const REPLY_BYTES: usize = 64 << 20;

/// The deepest nesting of elements that is accepted in a reply.
pub const XML_DEPTH: usize = 64;

/// How much of AWS's own message an error quotes.
pub const MESSAGE_CHARS: usize = 600;

/// The timeout for finding a run's account when this process starts to drive the run.
pub const IDENTIFY: Duration = Duration::from_secs(40);

/// The delays between polls of a resource that AWS is changing.
pub const POLL: Retry = Retry::endless(Period::millis(200), Period::seconds(5));

/// Instances to ask for on one page.
pub const INSTANCES_PER_PAGE: u32 = 1000;

/// The most instances that one create may launch and lose, over all its attempts.
pub const LAUNCHES_PER_KEY: u32 = 100;

/// How many of a scaling group's latest activities are searched for its last launch.
pub const ACTIVITIES: u32 = 20;

/// How often a container's endpoint is asked for credentials, since its agent may still be starting.
pub const CONTAINER_RETRY: Retry =
    Retry { attempts: 3, backoff: Period::seconds(1), max_backoff: Period::seconds(1) };

/// The longest wait for eventual consistency: for a read to show a write, or for one service to see what
/// another has created.
pub const LAG: Period = Period::seconds(120);

/// How long to poll for a resource that may have just been created, before it counts as absent.
pub const SETTLING: Period = Period::seconds(10);

/// How long one read of a scaling group is reused for the health checks of its instances.
pub const SNAPSHOT_AGE: Duration = Duration::from_secs(1);

/// The versions of a launch template that EC2 lists or deletes in one call.
pub const TEMPLATE_VERSIONS: usize = 200;
