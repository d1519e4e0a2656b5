//! A helper process that reads and discards command output once the keeper no longer reads it.
//!
//! Output goes through pipes, since it must be masked before it reaches a disk, and a write to a pipe with no
//! reader kills the writer. So the drain holds a copy of each pipe. It starts reading a pipe when the keeper
//! dies, or when the keeper hands over a pipe that a command's daemon still holds. The drain exits after the
//! last writer has closed its pipe.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Stdio,
    sync::Mutex,
};

use rustix::{
    cmsg_space,
    event::{PollFd, PollFlags, poll},
    io::{Errno, read, retry_on_intr},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, recvmsg, sendmsg,
    },
};

use crate::{
    command::{ARGUMENT, this_program},
    sync::lock,
};

/// The `argv[0]` that makes the keeper's program run as the drain.
pub const NAME: &str = "drain";

#[derive(Clone, Copy, PartialEq)]
pub enum PipeMode {
    Hold,
    Read,
}

/// The keeper's socket to the drain. The drain is started with the first pipe, and restarted if it has died.
#[derive(Default)]
pub struct Drain(Mutex<Option<UnixStream>>);

impl Drain {
    /// Passes one or two non-blocking pipes to the drain.
    pub fn share(&self, pipes: &[BorrowedFd], mode: PipeMode) -> io::Result<()> {
        let mut socket = lock(&self.0);
        if socket.as_ref().is_some_and(|socket| send(socket, pipes, mode).is_ok()) {
            return Ok(());
        }
        send(socket.insert(start()?), pipes, mode)
    }
}

fn start() -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = tokio::process::Command::new(this_program()?);
    command.arg0(NAME).arg(ARGUMENT).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    Ok(ours)
}

fn send(socket: &UnixStream, pipes: &[BorrowedFd], mode: PipeMode) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(pipes));
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[mode as u8])], &mut control, SendFlags::empty()))?;
    Ok(())
}

/// The drain's main loop. Standard input is the socket to the keeper.
pub fn run() -> io::Result<()> {
    let stdin = io::stdin();
    let mut keeper = Some(stdin.as_fd());
    let mut pipes: Vec<(OwnedFd, PipeMode)> = Vec::new();
    let mut discarded = vec![0; 64 * 1024];
    while keeper.is_some() || !pipes.is_empty() {
        let interest = |mode| if mode == PipeMode::Read { PollFlags::IN } else { PollFlags::HUP };
        let mut watched: Vec<_> =
            pipes.iter().map(|(pipe, mode)| PollFd::new(pipe, interest(*mode))).collect();
        watched.extend(keeper.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
        retry_on_intr(|| poll(&mut watched, None))?;
        let mut woken = watched.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();

        pipes.retain(|(pipe, mode)| match (woken.next(), mode) {
            (Some(true), PipeMode::Hold) => false,
            (Some(true), PipeMode::Read) => {
                matches!(read(pipe, &mut discarded), Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
            }
            _ => true,
        });
        if let (Some(socket), Some(true)) = (keeper, woken.next())
            && !receive(socket, &mut pipes)
        {
            keeper = None;
            pipes.iter_mut().for_each(|(_, mode)| *mode = PipeMode::Read);
        }
    }
    Ok(())
}

/// Receives pipes from the keeper. Returns false once the keeper is gone.
fn receive(socket: BorrowedFd, pipes: &mut Vec<(OwnedFd, PipeMode)>) -> bool {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let message = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::empty())
    });
    let mode = if byte == [PipeMode::Read as u8] { PipeMode::Read } else { PipeMode::Hold };
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            pipes.extend(received.map(|pipe| (pipe, mode)));
        }
    }
    message.is_ok_and(|message| message.bytes > 0)
}
