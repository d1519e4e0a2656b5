//! A client for the few AWS calls that rollbook makes.
//!
//! [`Aws::client`] gives a [`Client`], which sends a [`Call`] and gives its reply or a [`Fault`].

mod call;
mod client;
mod credentials;
mod fault;
pub(crate) mod limits;
mod patience;
mod platform;
pub(crate) mod provisioning;
mod service;
mod settings;
mod wire;
mod xml;

pub(crate) use self::patience::{Patience, within};
pub use self::{
    call::Call,
    client::{Aws, Client},
    fault::{Answer, Fate, Fault, unless},
    service::{Partition, Service, throttled_calls},
    xml::Xml,
};
