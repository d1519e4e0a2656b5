//! The `rollbook` program.
//!
//! `cli` says what can be typed, `commands` prints what `operations` does to a store, and `terminal` lays it out.
//! `server` offers the same operations over HTTP, and `remote` reaches them there.

mod cli;
mod commands;
mod error;
mod generated_token;
mod limits;
mod operations;
mod prelude;
mod remote;
mod server;
mod terminal;

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use tracing_subscriber::EnvFilter;

use crate::error::Exit;

/// This allocator saves a fifth of a busy server's processor time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long freed memory is kept for reuse. With the allocator's own delay, a large roll's peak is 25 MB higher.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 50;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == "__keeper") {
        return rollbook_providers::keeper_main();
    }

    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLIS);
    let cli = cli::Cli::read();
    trace(&cli);
    let is_server = matches!(cli.command, cli::Command::Serve(_));
    // Definitions are walked recursively, and a server does that on worker threads, so they need large stacks.
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build();
    let result = runtime.map_err(error::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::execute(cli));
        // A name lookup that hangs must not keep the program from leaving.
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(terminal::report);
    let was_told_to_leave = is_server || matches!(exit, Exit::Interrupted | Exit::Terminated);
    terminal::stderr::drain(if was_told_to_leave { limits::LAST_OUTPUT_TIMEOUT } else { Duration::MAX });
    exit.into()
}

fn trace(cli::Cli { command, options }: &cli::Cli) {
    let is_server = matches!(command, cli::Command::Serve(_));
    let level =
        ["warn", "info", "debug", "trace"][(usize::from(options.verbose) + usize::from(is_server)).min(3)];
    let filter = match std::env::var("RUST_LOG") {
        Ok(directives) if options.verbose == 0 => directives,
        _ => format!("rollbook={level}"),
    };
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(|| terminal::stderr::Stderr)
        .log_internal_errors(false);
    if is_server && options.json { subscriber.json().flatten_event(true).init() } else { subscriber.init() }
}
