//! The `rollbook` program.
//!
//! `cli` says what can be typed, `commands` prints what `operations` does to a store, and `terminal` lays it out.

mod cli;
mod commands;
mod error;
mod operations;
mod terminal;

use std::{io::IsTerminal, process::ExitCode};

use clap::Parser;
use tracing_subscriber::EnvFilter;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == "__keeper") {
        return rollbook_providers::keeper_main();
    }
    let cli = cli::Cli::parse();
    trace(cli.options.verbose);
    let result = tokio::runtime::Runtime::new().map_err(error::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::execute(cli));
        // A name lookup that hangs must not keep the program from leaving.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(error::Error::report).into()
}

fn trace(verbosity: u8) {
    let level = ["warn", "info", "debug", "trace"][usize::from(verbosity.min(3))];
    let filter = match std::env::var("RUST_LOG") {
        Ok(directives) if verbosity == 0 => directives,
        _ => format!("rollbook={level}"),
    };
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(filter))
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .init();
}
