//! A running command's input and output.

use std::{collections::VecDeque, future::pending, os::fd::AsFd, pin::pin};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout},
};

use super::drain::{Drain, PipeMode};
use crate::{
    capture::Capture,
    command::{
        job::{Input, Job},
        ssh::{Markers, Segment},
    },
    prelude::*,
};

const READ_BYTES: usize = 32 * 1024;

pub struct Pipes {
    pub input: StdinWriter,
    stdout: Stream<ChildStdout>,
    stderr: Stream<ChildStderr>,
}

impl Pipes {
    pub fn new(child: &mut Child, job: &Job, mask: &Mask, drain: &Drain) -> io::Result<Self> {
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        drain.share(&[stdout.as_fd(), stderr.as_fd()], PipeMode::Hold)?;
        Ok(Self {
            input: StdinWriter { pipe: child.stdin.take(), queue: VecDeque::new(), closing: false },
            stdout: Stream::new(stdout, job, mask, job.listing),
            stderr: Stream::new(stderr, job, mask, false),
        })
    }

    /// Writes some input or reads some output, and returns true if it read. Safe to cancel.
    pub async fn advance(&mut self) -> bool {
        tokio::select! {
            () = self.input.write() => false,
            () = self.stdout.read() => true,
            () = self.stderr.read() => true,
        }
    }

    /// Keeps reading and writing the pipes until `work` is done.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                _ = self.advance() => {}
            }
        }
    }

    /// Whether the remote shell is ready to receive its program.
    pub fn is_remote_ready(&self) -> bool {
        self.stdout.ready
    }

    /// The word by which the other host has said how its script ended.
    pub fn remote_status(&self) -> Option<&str> {
        self.stdout.status.as_deref()
    }

    /// Whether all of the remote script's output has arrived.
    pub fn is_remote_over(&self) -> bool {
        self.stdout.status.is_some() && self.stderr.status.is_some()
    }

    pub fn overflow(&self) -> Option<End> {
        self.stdout.capture.overflow()
    }

    pub fn output(&self) -> Output {
        Output { stdout: self.stdout.capture.text(), stderr: self.stderr.capture.text() }
    }

    /// Reads what a finished command has left in its pipes, without waiting for a daemon to close them.
    pub fn read_remaining(&mut self, drain: &Drain) {
        self.stdout.read_remaining(drain);
        self.stderr.read_remaining(drain);
    }

    /// The output and the listing.
    pub fn finish(self) -> (Output, Vec<u8>) {
        let (stdout, listing) = self.stdout.capture.finish();
        (Output { stdout, stderr: self.stderr.capture.finish().0 }, listing)
    }
}

/// Standard input.
pub struct StdinWriter {
    pipe: Option<ChildStdin>,
    queue: VecDeque<u8>,
    closing: bool,
}

impl StdinWriter {
    pub fn send(&mut self, bytes: &[u8]) {
        self.queue.extend(bytes);
    }

    pub fn is_sent(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn close_when_sent(&mut self) {
        self.closing = true;
    }

    pub fn close(&mut self) {
        self.pipe = None;
    }

    async fn write(&mut self) {
        let pipe = match &mut self.pipe {
            Some(pipe) if !self.queue.is_empty() => pipe,
            _ => return pending().await,
        };
        // A command is free not to read its input.
        let Ok(written) = pipe.write(self.queue.as_slices().0).await else { return self.close() };
        self.queue.drain(..written);
        if self.closing && self.is_sent() {
            self.close();
        }
    }
}

/// Standard output or standard error.
struct Stream<P> {
    pipe: Option<P>,
    buffer: Vec<u8>,
    capture: Capture,
    /// For ssh: the markers to look for, and a fresh capture that takes over once the login banners have
    /// passed.
    remote: Option<(Markers, Option<Capture>)>,
    ready: bool,
    status: Option<String>,
}

impl<P: AsyncRead + AsFd + Unpin> Stream<P> {
    fn new(pipe: P, job: &Job, mask: &Mask, listing: bool) -> Self {
        let remote = match &job.input {
            Input::Ssh(session) => Some((session.markers(), Some(Capture::new(mask, listing)))),
            Input::Empty | Input::Text(_) | Input::Errand(..) => None,
        };
        let (buffer, capture) = (Vec::with_capacity(READ_BYTES), Capture::new(mask, listing));
        Self { pipe: Some(pipe), buffer, capture, remote, ready: false, status: None }
    }

    async fn read(&mut self) {
        let Some(pipe) = &mut self.pipe else { return pending().await };
        match pipe.read_buf(&mut self.buffer).await {
            Ok(1..) => self.consume(),
            Ok(0) | Err(_) => self.pipe = None,
        }
    }

    fn consume(&mut self) {
        if let Some((markers, after_login)) = &mut self.remote {
            for piece in markers.split(&self.buffer) {
                match piece {
                    Segment::Text(text) => self.capture.push(&text),
                    Segment::Ended(status) => self.status = Some(status),
                    Segment::Ready => {
                        self.ready = true;
                        if let Some(fresh) = after_login.take() {
                            self.capture = fresh;
                        }
                    }
                }
            }
        } else {
            self.capture.push(&self.buffer);
        }
        self.buffer.clear();
    }

    fn read_remaining(&mut self, drain: &Drain) {
        if let Some(pipe) = self.pipe.take() {
            // Read only what is in the pipe now, so that a daemon that keeps writing cannot delay the result.
            self.buffer.resize(rustix::io::ioctl_fionread(&pipe).unwrap_or(0) as usize, 0);
            let length = rustix::io::read(&pipe, &mut self.buffer[..]).unwrap_or(0);
            self.buffer.truncate(length);
            self.consume();
            if rustix::io::read(&pipe, &mut [0]) != Ok(0) {
                // If this fails only the daemon is affected, and the command's result is still valid.
                let _ = drain.share(&[pipe.as_fd()], PipeMode::Read);
            }
        }
        if let Some((markers, _)) = self.remote.take() {
            self.capture.push(&markers.rest());
        }
    }
}
