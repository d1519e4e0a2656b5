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

#[derive(Subcommand)]
pub enum Command {
    /// Write a starter definition from a template, or list the templates
    Init {
        /// The template, which is written to TEMPLATE.yaml
        template: Option<String>,
    },
    /// Check a definition for errors, without contacting any host
    Validate(File),
    /// Show what a run would do to the real members, without changing anything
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
    /// Run one command on every member over ssh, and group identical output
    ///
    /// By default it runs on 64 hosts at once and ignores budgets. For a command that disrupts a host, give
    /// --rolling: it then runs on one host at a time, and stops at a failure.
    ///
    /// Example: rollbook exec --hosts inventory.ini --limit web -- uptime
    Exec(Exec),
    /// Start a new run with the definition and parameters of one that has ended
    ///
    /// Every member goes through the steps again, even if it succeeded before. With --failed, only the
    /// members that still lack the change do.
    ///
    /// Example: rollbook rerun patch --failed
    Rerun {
        #[command(flatten)]
        operator: Operator,
        /// Only the members that failed, were skipped, were rolled back or were not reached
        #[arg(long)]
        failed: bool,
        /// The new run's id. If that run exists, it is continued or reported, and never started twice
        #[arg(long)]
        id: Option<String>,
        #[command(flatten)]
        stay: Stay,
    },
    /// Store a run for a server or a later `resume`, and print its id
    Submit(Start),
    /// Continue an interrupted, pending or paused run in the foreground
    ///
    /// It collects the results of commands that were left running, and continues to change hosts from where
    /// the run stopped. Finished steps are not repeated, and a failed step still needs `retry` or `skip`.
    ///
    /// Example: rollbook resume patch
    Resume(Resume),
    /// Follow a run that another rollbook process is running; exit as `run` would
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
    ///
    /// It changes nothing on any host. If the run is waiting, it prints the commands that let it continue.
    ///
    /// Example: rollbook status patch
    Status {
        #[command(flatten)]
        run: RunName,
        /// Show it as it was after this event number, or at this time, such as 22:15
        #[arg(long, value_name = "SEQ|TIME")]
        at: Option<String>,
    },
    /// Show a run's events, or one member's events across all runs
    History {
        /// The run's id, or a name for its latest run. With --member, the default is every run
        #[arg(required_unless_present = "member")]
        run: Option<String>,
        #[command(flatten)]
        place: Place,
        /// Leave out rollbook's own bookkeeping, such as locks and observations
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
    /// Summarize a run for a change ticket, with its approvals and its members
    Report {
        #[command(flatten)]
        run: RunName,
        /// The output format [default: markdown]
        #[arg(long, value_enum)]
        format: Option<ReportFormat>,
    },
    /// Draw the dependency graph of a definition or a run
    Graph {
        #[command(flatten)]
        file: GraphSubject,
        /// The output format [default: dot]
        #[arg(long, value_enum)]
        format: Option<GraphFormat>,
    },
    /// Pause a run: start no new step or member until it is resumed
    ///
    /// Members under way finish their steps. Holds stay in force, so a failed host that is drained stays
    /// drained.
    ///
    /// Example: rollbook pause patch --reason 'error rate is up'
    Pause(Operator),
    /// Stop a run for good and release its holds, without undoing its steps
    ///
    /// Running commands are killed, and holds such as drains are released. A host keeps its holds if an ssh,
    /// reboot or HTTP step was cut short on it, or if it was left half changed and does not pass its `health`
    /// check. Cancelling a sync that has `destroy_on_terminate` removes its entries. To let hosts finish, use
    /// `pause`; to undo the changes, use `rollback`.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook cancel patch --reason 'wrong version'
    Cancel(Operator),
    /// Undo a run's steps in reverse order, under the same holds and budget
    ///
    /// It shows what it would undo and asks first. It then runs each step's `undo` on the hosts that were
    /// changed, and drains them again if the run did. Steps without an `undo` stay done.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook rollback patch
    Rollback {
        #[command(flatten)]
        operator: Operator,
        /// Only say what it would do
        #[arg(long, conflicts_with_all = ["yes", "ignore_windows", "reason"])]
        plan: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        /// Start on members even outside the maintenance windows
        #[arg(long)]
        ignore_windows: bool,
    },
    /// Release a hold that is still in force, such as a drain
    ///
    /// It runs the step's `release`, which for a drain returns the host to service, healthy or not. It also
    /// works after the run has ended.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook release patch --member web-2
    Release {
        #[command(flatten)]
        operator: Operator,
        #[command(flatten)]
        place: Place,
        /// Release every hold that no running step relies on
        #[arg(long)]
        all: bool,
        /// Do not run the release; only record that you have released the hold by hand
        #[arg(long)]
        forget: bool,
    },
    /// Approve what a run is asking to do, so that it continues
    ///
    /// It answers an `approve` step, or a sync's brake on removals. It prints what you are approving, and the
    /// run goes ahead with that once it has enough approvals.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook approve patch --reason 'the canary looks good'
    Approve {
        #[command(flatten)]
        answer: Answer,
        /// Do not ask first. Otherwise, on a terminal, a step with an approval rule asks you to confirm
        #[arg(short, long)]
        yes: bool,
    },
    /// Reject what a run is asking to do
    Reject(Answer),
    /// Try a step again after a failure or an unknown outcome
    ///
    /// The step that stopped runs on the host again, and the run continues from there. After an unknown
    /// outcome, first check that the step is safe to run twice.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook retry patch --member web-2
    Retry(Answer),
    /// Give up on a member, or with --step continue as if a step were done
    ///
    /// The host is left as it is, and no longer counts against this run's budget. If it is drained, it stays
    /// drained until `rollbook release`. With --step, or outside a rollout, only the step is skipped and the
    /// steps after it run.
    ///
    /// If no rollbook process is running the run, follow this with `rollbook resume RUN`.
    ///
    /// Example: rollbook skip patch --member web-2
    Skip(Answer),
    /// Take members out of service for work by hand, under the same budgets as any run
    ///
    /// A permit does nothing to the host, and does not drain it. Runs count the host as out of service, and
    /// do not start on it until you give the permit back.
    ///
    /// Example: rollbook permit acquire db-1 --reason 'disk swap'
    #[command(subcommand)]
    Permit(PermitCommand),
    /// Show which members are out of service and why, and the last change to each
    ///
    /// It covers all runs in the store, including hosts that an ended run left drained. It changes nothing on
    /// any host.
    ///
    /// Example: rollbook members --out
    Members {
        /// Only these members
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Only those in this scope
        #[arg(long, value_name = "NAME")]
        scope: Option<String>,
        /// Only those that are out of service
        #[arg(long)]
        out: bool,
        /// Only those whose last change failed or was skipped
        #[arg(long)]
        failed: bool,
    },
    /// Stop new changes: start no new run or member until `unfreeze`
    ///
    /// Members under way finish, and no other is taken out of service. Rollbacks, releases of holds, syncs
    /// and workflows under way continue. Cancel a bad rollout before you unfreeze, or it will continue too.
    ///
    /// Example: rollbook freeze --until 12h --reason 'incident 4711'
    Freeze {
        /// End it at this RFC 3339 time, or after a duration such as 12h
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
    /// Run every unfinished run, and serve the API and the web page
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
    /// Get the members' permits, all or none; exit 3 if they are not available
    Acquire {
        #[command(flatten)]
        members: PermitMembers,
        /// Wait until they are available
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        freeze: BreakFreeze,
    },
    /// Give permits back when the work is done
    ///
    /// A member still counts as down until it passes the `health` check of its standing budgets.
    ///
    /// Example: rollbook permit release db-1
    Release {
        #[command(flatten)]
        members: PermitMembers,
        /// Confirm that the command of a `permit run` on another host has ended, or that the host is gone
        #[arg(long)]
        assume_ended: bool,
    },
    /// Get the members' permits, run a command, and give them back if it succeeds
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
    /// The scope of those ids, if their definitions have a `scope`
    #[arg(long, value_name = "NAME")]
    pub scope: Option<String>,
    #[command(flatten)]
    pub why: Why,
}

#[derive(Args)]
pub struct BreakFreeze {
    /// Override the freezes that are in force. It needs --reason, and is recorded
    #[arg(long, requires = "reason")]
    pub break_freeze: bool,
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Verify the store's files and replay every run; exit 4 on damage
    Check {
        /// Copy the intact parts to a new store in this folder, and say what is lost
        #[arg(long, value_name = "DIR")]
        salvage: Option<PathBuf>,
    },
    /// Delete the runs that ended long ago, and the old events of syncs and schedules
    Prune {
        /// How long ago; 0s deletes every run that has ended
        #[arg(long, value_name = "DURATION", default_value = "30d")]
        older_than: rollbook_engine::Period,
        /// Only say what it would delete
        #[arg(long)]
        dry_run: bool,
    },
    /// Write a consistent snapshot of the whole store to standard output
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
    /// How many members to simulate, if the real list comes from a command, a URL, a group or a cluster
    #[arg(long, value_name = "N", default_value_t = 6, value_parser = clap::value_parser!(u64).range(1..=MADE_UP_MEMBERS))]
    pub members: u64,
    /// The seed for the random faults, and for a random order of members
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
    /// Read supporting documents, such as providers and child definitions, from this file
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
    /// The folder in which commands run. With --server, it is on the server [default: the file's folder]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Start {
    #[command(flatten)]
    pub source: FileOrRunbook,
    #[command(flatten)]
    pub folder: Folder,
    /// The run's id. If that run exists, it is continued or reported, and never started twice
    #[arg(long)]
    pub id: Option<String>,
    /// End a sync or a supervised group once it has made its changes. With a schedule, start one run now
    #[arg(long)]
    pub once: bool,
    /// Cancel the run that has locked the fleet, once its members under way have finished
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
    /// For a disruptive command: get each member's permit first, and stop at a failure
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
    /// Cancel the run that has locked the fleet, once its members under way have finished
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
    /// Resume every unfinished run that no other rollbook process is running
    #[arg(long, conflicts_with_all = ["run", "dir"])]
    pub all: bool,
    /// Only end a pause, and leave the work to another rollbook process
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
    /// Keep waiting when the run needs a person, instead of exiting with 3
    #[arg(long)]
    pub wait: bool,
}

#[derive(Args)]
pub struct Why {
    /// Your reason, which is recorded in the history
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
    /// The wait's id, as `status` shows it. Not needed if the run waits for only one thing
    #[arg(value_name = "WAIT")]
    pub wait_id: Option<String>,
    #[command(flatten)]
    pub place: Place,
    /// If the run waits for several things, answer all to which this command applies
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
