//! What the targets share.
//!
//! Private parsers are compiled here from their source files, under the module names that they have in their
//! crates. That way those crates need not export them, and the TLS, HTTP and database clients need not be built.

#![allow(dead_code, reason = "the rest of their crates, which use it, are left out")]

#[path = "../../storage/src/error.rs"]
mod error;
#[path = "../../storage/src/lease_guard.rs"]
mod lease_guard;
#[path = "../../storage/src/run_id.rs"]
mod run_id;
#[path = "../../storage/src/store.rs"]
mod store;

pub use self::{error::Error, lease_guard::LeaseGuard, run_id::RunId, store::*};

#[path = "../../storage/src/embedded"]
pub mod embedded {
    pub mod assessment;
    pub mod bundle;
    pub mod call;
    pub mod codec;
    pub mod compaction;
    pub mod copy;
    pub mod database;
    pub mod disk;
    pub mod entry;
    pub mod files;
    pub mod findings;
    pub mod frame;
    pub mod index;
    pub mod limits;
    pub mod liveness;
    pub mod log;
    pub mod manifest;
    pub mod position;
    pub mod process;
    pub mod rules;
    pub mod scan;
    #[path = "tests/simulated.rs"]
    pub mod simulated;
    pub mod state;
    pub mod state_error;
    pub mod tables;
    pub mod volume;
}

#[path = "../../storage/src/export"]
pub mod export {
    pub mod format;
    pub mod reader;

    #[derive(Debug, thiserror::Error)]
    pub enum Error {
        #[error(transparent)]
        Stream(#[from] std::io::Error),
        #[error("line {line}: {cause}")]
        Damaged { line: u64, cause: String },
    }

    /// Counts lines, in place of the crate's own counts.
    #[derive(Default)]
    pub struct ExportCounts(pub u64);

    impl ExportCounts {
        fn add(&mut self, _: &format::Line) {
            self.0 += 1;
        }
    }
}

#[path = "../../storage/src/postgres"]
pub mod postgres {
    pub mod passfile;
    pub mod url;
}

#[path = "../../providers/src/capture.rs"]
pub mod capture;
#[path = "../../providers/src/mask.rs"]
pub mod mask;
#[path = "../../providers/src/report.rs"]
pub mod report;

#[path = "../../providers/src/command/ssh/markers.rs"]
pub mod markers;

/// Whether an input may hold a range of thousands of hosts. Such a range is valid, but would use up the fuzzing
/// time.
pub fn has_large_range(bytes: &[u8]) -> bool {
    let size = |after: &[u8]| {
        let inside = &after[..after.iter().position(|byte| *byte == b']').unwrap_or(0)];
        let numbers = inside.split(|byte| !byte.is_ascii_digit());
        if inside.contains(&b':') { numbers.map(<[u8]>::len).max().unwrap_or(0).max(1) } else { 0 }
    };
    let digits = |line: &[u8]| line.split(|byte| *byte == b'[').skip(1).map(size).sum::<usize>();
    bytes.split(|byte| *byte == b'\n').any(|line| digits(line) > 3)
}
