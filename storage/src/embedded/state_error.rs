//! Separates the errors that rebuilding the index cures from those that it does not, and catches sled's
//! panics.

use std::cell::Cell;
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;
use std::thread;

use super::files;
use crate::Error;

pub type Result<T, E = StateError> = std::result::Result<T, E>;

pub enum StateError {
    /// The index cannot be trusted. The text completes "the index …".
    Index(String),
    /// The index is intact, but cannot be written, for example because the disk is full.
    NoRoom(Error),
    /// Any other error, which is returned to the caller.
    Store(Error),
}

impl StateError {
    pub fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::Index(format!("is damaged ({cause})"))
    }
}

/// This conversion is for tables in memory, where rebuilding the index cannot help.
impl From<StateError> for Error {
    fn from(failure: StateError) -> Error {
        match failure {
            StateError::Index(problem) => Error::Unusable(format!("an index made from the log {problem}")),
            StateError::NoRoom(error) | StateError::Store(error) => error,
        }
    }
}

impl From<Error> for StateError {
    fn from(error: Error) -> StateError {
        StateError::Store(error)
    }
}

thread_local! {
    static IN_SLED: Cell<bool> = const { Cell::new(false) };
}

/// Runs calls to the sled database at `path`. sled often panics on damaged data, so a panic is caught, not
/// printed, and reported as a damaged index.
pub fn catch_sled_panic<T>(path: &Path, work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    // The hook cannot be changed by a thread that is unwinding.
    if !thread::panicking() {
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !IN_SLED.get() && !thread::current().name().is_some_and(|name| name.starts_with("sled-io"))
                {
                    report(info);
                }
            }));
        });
    }
    let outer = IN_SLED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IN_SLED.set(outer);
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(cause))) if would_recur(cause.kind()) => {
            Err(StateError::NoRoom(files::failed("write the index in", path)(cause)))
        }
        Ok(Err(cause)) => Err(StateError::damaged(cause)),
        Err(_) => Err(StateError::damaged("sled cannot read it")),
    }
}

/// Whether a rebuild would fail with the same error, and so would only destroy a good index.
fn would_recur(kind: ErrorKind) -> bool {
    use ErrorKind::*;
    matches!(kind, StorageFull | QuotaExceeded | FileTooLarge | ReadOnlyFilesystem | PermissionDenied)
}
