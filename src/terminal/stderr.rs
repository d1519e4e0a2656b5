//! Standard error, written by a thread of its own, so that a reader that stops (`| less`, Ctrl-S) stalls no run.

use std::{
    io::{self, Write},
    os::fd::{AsRawFd, RawFd},
    sync::{Condvar, Mutex, MutexGuard, Once, PoisonError},
    time::Duration,
};

use crate::limits::{OUTPUT_PAUSE, UNREAD_OUTPUT_BYTES};

struct Queue {
    bytes: Vec<u8>,
    /// How many lines there was no room for.
    dropped: usize,
    is_writing: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A writer that never waits and never fails.
#[derive(Debug)]
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        static WRITER: Once = Once::new();
        WRITER.call_once(|| drop(std::thread::spawn(write_queue)));
        let mut queue = queue();
        if queue.bytes.len() < UNREAD_OUTPUT_BYTES {
            queue.bytes.extend_from_slice(bytes);
        } else {
            queue.dropped += bytes.iter().filter(|byte| **byte == b'\n').count();
        }
        CHANGED.notify_all();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsRawFd for Stderr {
    fn as_raw_fd(&self) -> RawFd {
        io::stderr().as_raw_fd()
    }
}

fn write_queue() {
    loop {
        let mut next =
            CHANGED.wait_while(queue(), |it| it.bytes.is_empty()).unwrap_or_else(PoisonError::into_inner);
        let (mut bytes, dropped) = (std::mem::take(&mut next.bytes), std::mem::take(&mut next.dropped));
        next.is_writing = true;
        drop(next);
        if dropped > 0 {
            bytes.extend(format!("[{dropped} lines are left out, since nothing read them; `rollbook history` has every event]\n").bytes());
        }
        // A terminal that has gone away is no reason to stop a rollout.
        drop(io::stderr().write_all(&bytes));
        queue().is_writing = false;
        CHANGED.notify_all();
        // Waking this thread for each line of a busy run would cost more than writing the line.
        std::thread::sleep(OUTPUT_PAUSE);
    }
}

/// Waits until everything has been written, or for `timeout` at most.
pub fn drain(timeout: Duration) {
    drop(CHANGED.wait_timeout_while(queue(), timeout, |it| it.is_writing || !it.bytes.is_empty()));
}
