//! The files that travel with runs: in the store, and as private copies on this host.

mod copies;
mod stored;

pub use self::{
    copies::{CopyInUse, PrivateCopies},
    stored::{FileError, FileStore},
};
