//! The socket between the writer and its clients: its address and its messages.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::SinkExt;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::call::{Answer, StoreCall};
use super::{codec, liveness};

/// Increase this whenever a message changes shape, or the store's format does. The writer's first message is this number alone.
pub const PROTOCOL: u32 = 6;
const SOCKET: &str = "socket";

#[derive(Serialize, Deserialize)]
pub enum ToWriter {
    Call(u64, Arc<StoreCall>),
    /// The caller of this wait has gone.
    Forget(u64),
}

#[derive(Serialize, Deserialize)]
pub enum ToClient {
    Answer(u64, Answer),
    Heartbeat,
}

pub type MessageReader = FramedRead<OwnedReadHalf, LengthDelimitedCodec>;
pub struct MessageWriter(FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>);

pub fn split(stream: UnixStream) -> (MessageReader, MessageWriter) {
    let framing =
        || LengthDelimitedCodec::builder().length_field_length(8).max_frame_length(usize::MAX).new_codec();
    let (read, write) = stream.into_split();
    (FramedRead::new(read, framing()), MessageWriter(FramedWrite::new(write, framing())))
}

impl MessageWriter {
    /// Sends the messages with as few system calls as their size allows.
    pub async fn send(&mut self, messages: Vec<impl Serialize>) -> io::Result<()> {
        for message in messages {
            self.0.feed(tokio_util::bytes::Bytes::from(codec::encode(&message))).await?;
        }
        SinkExt::<tokio_util::bytes::Bytes>::flush(&mut self.0).await
    }
}

pub fn socket_path(dir: &Path) -> PathBuf {
    liveness::folder(dir).join(SOCKET)
}

/// A path to the socket that is short enough for a socket address. The path is valid while this value lives.
pub struct SocketAddress {
    pub path: PathBuf,
    _folder: Option<File>,
    link: Option<PathBuf>,
}

impl SocketAddress {
    pub fn of(dir: &Path) -> io::Result<Self> {
        let path = socket_path(dir);
        if SocketAddr::from_pathname(&path).is_ok() {
            return Ok(Self { path, _folder: None, link: None });
        }
        let folder = File::open(liveness::folder(dir))?;
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        if by_descriptor.is_dir() {
            return Ok(Self { path: by_descriptor.join(SOCKET), _folder: Some(folder), link: None });
        }
        let link = PathBuf::from(format!("/tmp/rollbook-{:016x}", rand::random::<u64>()));
        std::os::unix::fs::symlink(liveness::folder(dir), &link)?;
        Ok(Self { path: link.join(SOCKET), _folder: None, link: Some(link) })
    }
}

impl Drop for SocketAddress {
    fn drop(&mut self) {
        let _ = self.link.as_ref().map(std::fs::remove_file);
    }
}
