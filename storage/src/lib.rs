//! Where runs are kept: the [`Store`] trait over opaque bytes, and the stores that implement it.

mod embedded;
mod error;
mod store;

pub use embedded::{Damage, Embedded, Findings, Loss};
pub use error::Error;
pub use store::*;
