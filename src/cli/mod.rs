//! The command line: its global options, and how it is read.

mod arguments;
mod commands;

use std::path::PathBuf;

use clap::{ArgAction, Args, CommandFactory, FromArgMatches, Parser, error::ErrorKind, parser::ValueSource};

pub use self::{arguments::*, commands::*};
use crate::remote::Connection;

const EXIT_CODES: &str = "\
Exit codes:
  0    succeeded
  1    failed, cancelled or rolled back
  2    bad usage or definition
  3    the run is waiting for a person; see `rollbook status RUN`
  4    the store or the server cannot be used
  5    finished, but members failed or were skipped, or holds are in force
  130  interrupted (143 by SIGTERM)";

/// Changes a fleet of machines safely, and never loses its place.
#[derive(Parser)]
#[command(version, after_long_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

impl Cli {
    /// Parses the arguments. Of a store and a server, one that is typed beats one from the environment.
    pub fn read() -> Self {
        let matches = Self::command().try_get_matches().unwrap_or_else(|error| exit_discreetly(&error));
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
        let conflict = match cli.command {
            Command::Serve(_) => Some("`serve` takes a --store, and no --server"),
            _ => is_typed("store").then_some("give --store or --server, not both"),
        };
        if is_typed("server")
            && let Some(conflict) = conflict
        {
            Self::command().error(ErrorKind::ArgumentConflict, conflict).exit();
        }
        cli.options.connection.server.take_if(|server| conflict.is_some() || server.is_empty());
        if cli.options.connection.server.is_none() && ["token_file", "ca_cert"].into_iter().any(is_typed) {
            let lack = "--token-file and --ca-cert are for a command with --server";
            Self::command().error(ErrorKind::MissingRequiredArgument, lack).exit();
        }
        cli
    }
}

/// A usage error quotes the argument, which may be a store's URL in the wrong place.
fn exit_discreetly(error: &clap::Error) -> ! {
    let hide = |text: String, argument: std::ffi::OsString| {
        let argument = argument.to_string_lossy();
        let url = argument.find("postgres").map_or("", |start| &argument[start..]);
        rollbook_storage::internal::without_password(url).map(|bare| text.replace(url, &bare)).unwrap_or(text)
    };
    let text = std::env::args_os().fold(error.to_string(), hide);
    if text == error.to_string() {
        error.exit();
    }
    crate::terminal::note(text.trim_end());
    std::process::exit(error.exit_code())
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The folder in which runs are kept, or a postgres:// URL [default: $XDG_STATE_HOME/rollbook]
    #[arg(long, global = true, env = "ROLLBOOK_STORE", hide_env_values = true, value_name = "DIR|URL")]
    pub store: Option<PathBuf>,
    #[command(flatten)]
    pub connection: Connection,
    /// Print the result as JSON. `serve` also logs in JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Trace what rollbook does; repeat for more. RUST_LOG gives finer control
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}
