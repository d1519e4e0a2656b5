//! The bounds on calls to AWS.

use std::time::Duration;

use rollbook_engine::{Period, Retry};

/// For throttling and passing faults. `AWS_MAX_ATTEMPTS` replaces the count.
pub const RETRY: Retry =
    Retry { attempts: 8, backoff: Period::millis(250), max_backoff: Period::seconds(20) };

/// The time that one request has.
pub const REQUEST: Period = Period::seconds(60);

/// The time that the instance metadata service has. Outside EC2 nothing answers at its address.
pub const METADATA: Duration = Duration::from_secs(5);

/// How long credentials with no expiry are used before their files are read again.
pub const CREDENTIALS_AGE: Duration = Duration::from_secs(300);

/// Profiles in one chain of roles.
pub const ROLE_CHAIN: usize = 16;

/// The size of one reply.
pub const REPLY_BYTES: usize = 64 << 20;

/// The nesting of a reply's elements.
pub const XML_DEPTH: usize = 64;

/// How much of AWS's own message an error quotes.
pub const MESSAGE_CHARS: usize = 600;

/// The time that a process has to learn its account when it takes up a run.
pub const IDENTIFY: Duration = Duration::from_secs(40);

/// The pauses between looks at something that AWS is changing.
pub const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Instances to ask for on one page.
pub const INSTANCES_PER_PAGE: u32 = 1000;

/// Instances that one create may launch and lose, over all its attempts.
pub const LAUNCHES_PER_KEY: u32 = 100;

/// The most that a new target has to pass its load balancer's check.
pub const TARGET_CHECK: Period = Period::seconds(300);

/// How long one service may take to hear of what another has made, or a read to show a write.
pub const LAG: Period = Period::seconds(120);

/// How long a resource that may have just been made is looked for, before it counts as absent.
pub const SETTLING: Period = Period::seconds(10);

/// How long one look at a scaling group serves the health polls of all its instances.
pub const SNAPSHOT_AGE: Duration = Duration::from_secs(1);

/// The versions of a launch template that EC2 lists or deletes in one call.
pub const TEMPLATE_VERSIONS: usize = 200;
