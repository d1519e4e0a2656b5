//! The signals that ask the program to exit.

use tokio::signal::unix::{SignalKind, signal};

use crate::prelude::*;

/// SIGINT and SIGTERM, which from here on no longer end the process by themselves.
pub struct Interrupts([tokio::signal::unix::Signal; 2]);

impl Interrupts {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) -> Exit {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }
    }
}
