//! The messages between an engine and its keeper. Both are the same version, and no message is stored.

use std::ffi::OsString;

use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{group::Group, job::Job};
use crate::prelude::*;

pub const ARGUMENT: &str = "__keeper";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The first message. The keeper answers with a `Result<(), String>`, and then accepts [`KeeperRequest`]s.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub spool: OsString,
}

#[derive(Serialize, Deserialize)]
pub enum KeeperRequest {
    Start(u64, Box<Job>),
    Stop(u64),
}

/// Sent with the number of the job that it is about.
#[derive(Serialize, Deserialize)]
pub enum JobUpdate {
    /// A read-only command is about to start in this group. The engine kills the group if the keeper dies.
    #[serde(rename = "Reading")]
    ReadStarted(Group),
    /// Someone else has claimed the ticket.
    Claimed,
    Ended(Report),
}

fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_codec()
}

pub struct Inbox<R>(FramedRead<R, LengthDelimitedCodec>);

impl<R: AsyncRead + Unpin> Inbox<R> {
    pub fn new(pipe: R) -> Self {
        Self(FramedRead::new(pipe, codec()))
    }

    /// Returns `None` once the other side is gone, even in the middle of a message. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        rmp_serde::from_slice(&self.0.next().await?.ok()?).ok()
    }
}

pub struct Outbox<W>(FramedWrite<W, LengthDelimitedCodec>);

impl<W: AsyncWrite + Unpin> Outbox<W> {
    pub fn new(pipe: W) -> Self {
        Self(FramedWrite::new(pipe, codec()))
    }

    pub async fn send(&mut self, message: &(impl Serialize + Sync)) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
        self.0.send(tokio_util::bytes::Bytes::from(bytes)).await
    }
}
