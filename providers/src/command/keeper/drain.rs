//! The process that reads output which the keeper no longer does.
//!
//! Output goes through pipes, since it must be masked before it reaches a disk, and a write to a pipe with
//! no reader is fatal. So the drain holds a copy of each pipe. It reads and discards once the keeper is
//! gone, or has left a pipe to a command's daemon. It ends with the last writer.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Stdio,
    sync::{Mutex, PoisonError},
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

use crate::command::{ARGUMENT, this_program};

/// The name under which the keeper's program is the drain.
pub const NAME: &str = "drain";

#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Hold,
    Read,
}

/// The keeper's end. The process starts with the first pipe, and again if it has died.
#[derive(Default)]
pub struct Drain(Mutex<Option<UnixStream>>);

impl Drain {
    /// Shares one or two pipes, which must not block.
    pub fn share(&self, pipes: &[BorrowedFd], duty: Duty) -> io::Result<()> {
        let mut socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if socket.as_ref().is_some_and(|socket| send(socket, pipes, duty).is_ok()) {
            return Ok(());
        }
        send(socket.insert(start()?), pipes, duty)
    }
}

fn start() -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = tokio::process::Command::new(this_program()?);
    command.arg0(NAME).arg(ARGUMENT).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    Ok(ours)
}

fn send(socket: &UnixStream, pipes: &[BorrowedFd], duty: Duty) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(pipes));
    retry_on_intr(|| sendmsg(socket, &[IoSlice::new(&[duty as u8])], &mut control, SendFlags::empty()))?;
    Ok(())
}

/// The drain's whole life. Its standard input is the socket.
pub fn run() -> io::Result<()> {
    let stdin = io::stdin();
    let mut keeper = Some(stdin.as_fd());
    let mut pipes: Vec<(OwnedFd, Duty)> = Vec::new();
    let mut scrap = vec![0; 64 * 1024];
    while keeper.is_some() || !pipes.is_empty() {
        let interest = |duty| if duty == Duty::Read { PollFlags::IN } else { PollFlags::HUP };
        let mut watched: Vec<_> =
            pipes.iter().map(|(pipe, duty)| PollFd::new(pipe, interest(*duty))).collect();
        watched.extend(keeper.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
        retry_on_intr(|| poll(&mut watched, None))?;
        let mut woken = watched.iter().map(|fd| !fd.revents().is_empty()).collect::<Vec<_>>().into_iter();

        pipes.retain(|(pipe, duty)| match (woken.next(), duty) {
            (Some(true), Duty::Hold) => false,
            (Some(true), Duty::Read) => {
                matches!(read(pipe, &mut scrap), Ok(1..) | Err(Errno::AGAIN | Errno::INTR))
            }
            _ => true,
        });
        if let (Some(socket), Some(true)) = (keeper, woken.next())
            && !receive(socket, &mut pipes)
        {
            keeper = None;
            pipes.iter_mut().for_each(|(_, duty)| *duty = Duty::Read);
        }
    }
    Ok(())
}

/// Gives false once the keeper is gone.
fn receive(socket: BorrowedFd, pipes: &mut Vec<(OwnedFd, Duty)>) -> bool {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(2))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let message = retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::empty())
    });
    let duty = if byte == [Duty::Read as u8] { Duty::Read } else { Duty::Hold };
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            pipes.extend(received.map(|pipe| (pipe, duty)));
        }
    }
    message.is_ok_and(|message| message.bytes > 0)
}
