//! The groups of arguments that commands take.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rollbook_simulator::MADE_UP_MEMBERS;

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
