//! Where runs are kept: the [`Store`] trait over opaque bytes, and the stores that implement it.

mod error;
mod store;

pub use error::Error;
pub use store::*;
