//! The commands, with their help texts.

use std::path::PathBuf;

use clap::Subcommand;

use super::arguments::*;
use crate::server::{Settings, controller::ManifestOptions};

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
        /// Only those whose last change failed or was skipped. A plain `exec` is no change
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
