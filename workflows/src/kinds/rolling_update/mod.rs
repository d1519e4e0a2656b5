//! `kind: rolling-update` with `members`: changes each member where it stands.

mod definition;
mod events;
mod listing;
mod load;
mod machine;
mod observe;
mod plan;
mod preparation;
mod relisting;
mod status;

pub use self::definition::InPlace;
pub(crate) use self::preparation::PreparationEvent;
pub use self::preparation::{PREPARE, Preparation};
pub(crate) use self::{
    events::ListingEvent,
    load::{WrittenRollingUpdate, load_document},
    machine::InPlaceMachine,
};
