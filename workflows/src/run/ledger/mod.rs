//! What runs leave in the store's notes for later runs. These types are part of the stored format.

pub mod group;
pub mod sync;

/// The prefix of the notes that name, by id, the instances which any group has lately set out to destroy.
pub const RETIRED: &str = "retired/";
