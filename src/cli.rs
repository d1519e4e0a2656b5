//! The command line.

use std::path::PathBuf;

use clap::{
    ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, error::ErrorKind,
    parser::ValueSource,
};
use rollbook_simulator::MADE_UP_MEMBERS;

use crate::{
    remote::Connection,
    server::{Settings, controller::ManifestOptions},
};

const EXIT_CODES: &str = "\
Exit codes:
  0    succeeded
  1    failed, cancelled or rolled back
  2    bad usage or definition
  3    only a person can move the run on
  4    the store or the server cannot be used
  5    finished, with members failed or skipped or holds in force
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
    /// Trace what the engine does; repeat for more. RUST_LOG gives finer control
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a definition to start from, or list the templates
    Init {
        /// The template, which is written to TEMPLATE.yaml
        template: Option<String>,
    },
    /// Check a definition, contacting nothing
    Validate(File),
    /// Read the world and say what a run would do, changing nothing
    Plan {
        #[command(flatten)]
        source: FileOrRunbook,
        #[command(flatten)]
        members: Members,
        #[command(flatten)]
        folder: Folder,
    },
    /// Run a definition on a simulated fleet, with crashes and failures
    Rehearse(Rehearse),
    /// Run a definition in the foreground
    Run {
        #[command(flatten)]
        start: Start,
        #[command(flatten)]
        stay: Stay,
    },
    /// List the definitions that a server offers by name, with their parameters
    Runbooks,
    /// Run one command on every member over ssh, and show like answers together
    Exec(Exec),
    /// Start a new run of an ended run's definition and parameters
    Rerun {
        #[command(flatten)]
        operator: Operator,
        /// Only the members that failed, were skipped, were rolled back or were not reached
        #[arg(long)]
        failed: bool,
        /// The new run's id. One that exists is carried on or reported, and never started again
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        stay: Stay,
    },
    /// Store a run for a server or a later `resume`, and print its id
    Submit(Start),
    /// Carry on an interrupted, pending or paused run in the foreground
    Resume(Resume),
    /// Follow a run that another process drives, and exit as `run` would
    Wait {
        #[command(flatten)]
        run: RunName,
        #[command(flatten)]
        stay: Stay,
    },
    /// List the unfinished runs and the latest 50
    List {
        /// List every run
        #[arg(long)]
        all: bool,
    },
    /// Show a run's members and steps, and what it waits for
    Status {
        #[command(flatten)]
        run: RunName,
        /// Show it as it was after this event, or at this time
        #[arg(long, value_name = "SEQ|TIME")]
        at: Option<String>,
    },
    /// Show a run's events, or a member's in every run
    History {
        /// The run's id, or a name for its latest run. With --member, the default is every run
        #[arg(required_unless_present = "member")]
        run: Option<String>,
        #[command(flatten)]
        place: Place,
        /// Leave out the engine's own bookkeeping, such as locks and looks
        #[arg(long)]
        brief: bool,
        /// Keep printing until the run is finished
        #[arg(short, long, requires = "run")]
        follow: bool,
    },
    /// Show what a step has printed
    Logs {
        #[command(flatten)]
        run: RunName,
        /// The step's name [default: the steps that have failed or are running]
        step: Option<String>,
        /// Only for this member
        #[arg(long, value_name = "ID", allow_hyphen_values = true)]
        member: Option<String>,
        /// Keep printing until the run has ended or needs a person
        #[arg(short, long)]
        follow: bool,
    },
    /// Write a run up for a change ticket, with its approvals and its members
    Report {
        #[command(flatten)]
        run: RunName,
        /// The form to write in [default: markdown]
        #[arg(long, value_enum)]
        format: Option<ReportFormat>,
    },
    /// Draw the dependency graph of a definition or a run
    Graph {
        #[command(flatten)]
        file: GraphSubject,
        /// The language to draw in [default: dot]
        #[arg(long, value_enum)]
        format: Option<GraphFormat>,
    },
    /// Start nothing new until the run is resumed
    Pause(Operator),
    /// Stop a run and release its holds. A member left changed and unhealthy keeps its own
    Cancel(Operator),
    /// Undo a run in reverse order, under the same holds and budget
    Rollback {
        #[command(flatten)]
        operator: Operator,
        /// Only say what it would do
        #[arg(long, conflicts_with_all = ["yes", "ignore_windows", "reason"])]
        plan: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Take members even while no window is open
        #[arg(long)]
        ignore_windows: bool,
    },
    /// Release a hold that is still in force
    Release {
        #[command(flatten)]
        operator: Operator,
        #[command(flatten)]
        place: Place,
        /// Every hold that no running step relies on
        #[arg(long)]
        all: bool,
        /// Run nothing: record that a person has released it
        #[arg(long)]
        forget: bool,
    },
    /// Let a run go past a gate or a brake
    Approve {
        #[command(flatten)]
        answer: Answer,
        /// Do not ask first. On a terminal, an approval under a rule is shown and then confirmed
        #[arg(short, long)]
        yes: bool,
    },
    /// Refuse to let a run go past a gate or a brake
    Reject(Answer),
    /// Try again after a failure or an unknown outcome
    Retry(Answer),
    /// Give a member up, or with --step go on past a step
    Skip(Answer),
    /// Take members out of service for work by hand, under the same budgets as any run
    #[command(subcommand)]
    Permit(PermitCommand),
    /// Show members across all runs: who has each out and why, and its last change
    Members {
        /// Only these members
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Only those in this scope
        #[arg(long, value_name = "NAME")]
        scope: Option<String>,
        /// Only those that are out
        #[arg(long)]
        out: bool,
        /// Only those whose last change failed, or was given up
        #[arg(long)]
        failed: bool,
    },
    /// Start no run and take no member until `unfreeze`. Members under way finish
    Freeze {
        /// End it at this RFC 3339 time, or after this duration
        #[arg(long, value_name = "TIME")]
        until: Option<String>,
        /// Freeze only this fleet
        #[arg(long, value_name = "NAME")]
        fleet: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// Lift the freeze of the whole store, or of a fleet
    Unfreeze {
        /// The fleet whose freeze to lift
        #[arg(long, value_name = "NAME")]
        fleet: Option<String>,
        #[command(flatten)]
        why: Why,
    },
    /// Remove what a group, a sync or a provisioning run owns
    Destroy(Destroy),
    /// Drive every unfinished run, and offer the API and the web page
    Serve(Settings),
    /// Print what a Kubernetes cluster needs to run `serve --watch`, for `kubectl apply`
    Manifests(ManifestOptions),
    /// Check, prune, export or import the store
    #[command(subcommand)]
    Store(StoreCommand),
    /// Print the JSON Schema of definitions, for editors
    Schema,
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manpages {
        /// The folder to write them to
        folder: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum PermitCommand {
    /// Take the members' permits, all or none; exit 3 if they cannot be had
    Acquire {
        #[command(flatten)]
        members: PermitMembers,
        /// Wait until they can be had
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        freeze: BreakFreeze,
    },
    /// Give permits back. A member still counts as down until it passes its budgets' `health`
    Release {
        #[command(flatten)]
        members: PermitMembers,
        /// The command of a `permit run` on another host has ended, or that host is gone
        #[arg(long)]
        assume_ended: bool,
    },
    /// Run a command under the members' permits, which go back only if it succeeds
    Run {
        #[command(flatten)]
        members: PermitMembers,
        #[command(flatten)]
        freeze: BreakFreeze,
        /// The command, with its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
}

#[derive(Args)]
pub struct PermitMembers {
    /// The members' ids
    #[arg(required = true, value_name = "MEMBER")]
    pub members: Vec<String>,
    /// The scope of those ids
    #[arg(long, value_name = "NAME")]
    pub scope: Option<String>,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct BreakFreeze {
    /// Go past the freezes that are in force. It needs --reason, and is recorded
    #[arg(long, requires = "reason")]
    pub break_freeze: bool,
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Verify the store's files and replay every run; exit 4 on damage
    Check {
        /// Copy all that is whole to a new store in this folder, and say what is lost
        #[arg(long, value_name = "DIR")]
        salvage: Option<PathBuf>,
    },
    /// Drop the runs that ended long ago, and the old events of syncs and schedules
    Prune {
        /// How long ago; 0s takes every run that has ended
        #[arg(long, value_name = "DURATION", default_value = "30d")]
        older_than: rollbook_engine::Period,
        /// Only say what it would drop
        #[arg(long)]
        dry_run: bool,
    },
    /// Write the whole store to standard output, as it is at one moment
    Export,
    /// Fill an empty store from an export on standard input
    Import,
}

#[derive(Args)]
pub struct File {
    /// The definition, in YAML or JSON. `-` reads standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Args)]
pub struct FileOrRunbook {
    /// The definition, in YAML or JSON. `-` reads standard input
    #[arg(required_unless_present = "runbook")]
    pub file: Option<PathBuf>,
    /// One of the server's runbooks, in place of a file
    #[arg(long, value_name = "NAME", conflicts_with_all = ["file", "with", "dir"])]
    pub runbook: Option<String>,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Args)]
pub struct Rehearse {
    #[command(flatten)]
    pub file: File,
    /// How many members to make up where a command, a URL, a group or a cluster would list them
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u64).range(1..=MADE_UP_MEMBERS))]
    pub members: u64,
    /// Decides the random faults, and a random order
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Args)]
pub struct GraphSubject {
    /// A definition, or a run's id or name
    #[arg(value_name = "FILE|RUN")]
    pub subject: PathBuf,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Args)]
pub struct Inputs {
    /// Give a parameter a value
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Read supporting documents from this file
    #[arg(long, value_name = "FILE")]
    pub with: Vec<PathBuf>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=VALUE")
}

#[derive(Args, Default)]
pub struct Members {
    /// Only these members, separated by commas. `*` stands for any text
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub only: Vec<String>,
    /// All members but these, separated by commas. `*` stands for any text
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub exclude: Vec<String>,
}

#[derive(Args)]
pub struct Folder {
    /// The folder in which commands run, which with --server is on the server [default: the file's]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub source: FileOrRunbook,
    #[command(flatten)]
    pub folder: Folder,
    /// The run's id. One that exists is carried on or reported, and never started again
    #[arg(long)]
    pub id: Option<String>,
    /// End a looping run after one convergence. With a schedule, start one run now
    #[arg(long)]
    pub once: bool,
    /// Cancel the run that holds the fleet, once its members under way have finished
    #[arg(long)]
    pub supersede: bool,
    #[command(flatten)]
    pub members: Members,
    #[command(flatten)]
    pub freeze: BreakFreeze,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct Exec {
    /// An Ansible inventory, or any other file of members
    #[arg(long, value_name = "FILE", required_unless_present = "members", conflicts_with = "members")]
    pub hosts: Option<String>,
    /// The members, separated by commas
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    pub members: Vec<String>,
    /// Only the hosts that this Ansible host pattern matches
    #[arg(long, value_name = "PATTERN", conflicts_with = "members")]
    pub limit: Option<String>,
    /// How many members at once [default: 64, or 1 with --rolling]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub parallel: Option<u32>,
    /// Run it as root, through sudo
    #[arg(long)]
    pub sudo: bool,
    /// A file to read in place of your ssh config
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<String>,
    /// For a command that disrupts its member: take each one's permit, and stop at a failure
    #[arg(long)]
    pub rolling: bool,
    #[command(flatten)]
    pub why: Why,
    /// Shell text, or a program with its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Destroy {
    #[command(flatten)]
    pub file: File,
    #[command(flatten)]
    pub folder: Folder,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Cancel the run that holds the fleet, once its members under way have finished
    #[arg(long)]
    pub supersede: bool,
    #[command(flatten)]
    pub stay: Stay,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id, or a name for its latest run
    #[arg(required_unless_present = "all")]
    pub run: Option<String>,
    /// Every unfinished run that no other process drives
    #[arg(long, conflicts_with_all = ["run", "dir"])]
    pub all: bool,
    /// Only end a pause, and leave the work to another process
    #[arg(long, conflicts_with = "wait")]
    pub detach: bool,
    /// The definition's folder, if it has moved
    #[arg(long)]
    pub dir: Option<String>,
    #[command(flatten)]
    pub freeze: BreakFreeze,
    #[command(flatten)]
    pub stay: Stay,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct RunName {
    /// The run's id, or a name for its latest run
    pub run: String,
}

#[derive(Args)]
pub struct Stay {
    /// Stay while only a person can move the run on, and do not exit 3
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct Why {
    /// Why, for the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Operator {
    #[command(flatten)]
    pub run: RunName,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct Place {
    /// Only for this member
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    pub member: Option<String>,
    /// Only for this step
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
}

#[derive(Args)]
pub struct Answer {
    #[command(flatten)]
    pub operator: Operator,
    /// The wait's id, as `status` shows it
    #[arg(value_name = "WAIT")]
    pub wait_id: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// Every wait that takes this answer, where there are several
    #[arg(long, conflicts_with = "wait_id")]
    pub all: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum GraphFormat {
    /// Graphviz
    #[default]
    Dot,
    /// Mermaid
    Mermaid,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ReportFormat {
    /// For a ticket
    #[default]
    Markdown,
    /// For a spreadsheet, with a line for each member
    Csv,
}
