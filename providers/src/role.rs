//! Chooses which helper process to run when the program is started as a keeper.

use std::process::ExitCode;

use crate::{
    command,
    provider::{launcher, relay},
};

/// The entry point of a process that was started with the argument `__keeper`. Call it outside any async
/// runtime.
pub fn keeper_main() -> ExitCode {
    match std::env::args_os().next() {
        Some(name) if name == launcher::NAME => launcher::main(),
        Some(name) if name == relay::STARTER => relay::detach(),
        Some(name) if name == relay::NAME => relay::main(),
        _ => command::keeper_main(),
    }
}
