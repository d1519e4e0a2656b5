//! A client for the few AWS calls that rollbook makes.
//!
//! [`Aws::client`] makes a [`Client`], which sends an [`ApiCall`] and returns the reply or an [`AwsError`].

mod call;
mod client;
mod credentials;
mod error;
pub(crate) mod limits;
mod platform;
mod poller;
pub(crate) mod provisioning;
mod service;
mod settings;
mod transport;
mod xml;

pub(crate) use self::poller::Poller;
pub use self::{
    call::ApiCall,
    client::{Aws, Client},
    error::{AwsError, Delivery, Result, none_if},
    service::{Partition, Service, throttled_calls},
    xml::Xml,
};
