//! The engine's side of a command over ssh: it starts the command, and connects again until it has the result.
//!
//! 1. The change's folder is reserved on the host, and any input is uploaded to it. Both can be repeated.
//! 2. The keeper starts the script under the ticket, as it would a local command, and follows it.
//! 3. If that gives no result, for whatever reason, this or any later process collects it from the host.
//! 4. Once the result is committed, the folder is removed.

use std::{collections::HashSet, sync::Mutex};

use rollbook_workflows::{
    effect::{Login, Remote},
    limits::UNREACHABLE_BEFORE_START,
};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;

use super::{
    JUMP_HOST_DOWN, Route, Session, SessionKind,
    programs::{self, Script},
};
use crate::{
    command::{
        Commands,
        job::{Job, folder, variables},
    },
    prelude::*,
};

/// How often something that can be repeated is tried, if the connection is lost while it is under way.
const TRIES: usize = 5;

/// How long a host may stay out of reach before the outcome of its script is unknown, and the same once the script is to
/// be stopped.
const UNREACHABLE: Duration = Duration::from_secs(600);
const UNREACHABLE_WHEN_STOPPING: Duration = Duration::from_secs(120);

/// How ssh says that a host or a jump host is out of reach. A key that is refused must not be offered again and again.
const OUT_OF_REACH: [&str; 9] = [
    JUMP_HOST_DOWN,
    "Broken pipe",
    "connect to host",
    "connect failed",
    "Connection refused",
    "Connection closed",
    "connection was closed",
    "Connection reset",
    "timed out",
];
const RECONNECT: Retry = Retry::endless(Period::millis(100), Period::seconds(5));

/// The host enforces a script's timeout. This is how much longer it may take to end the script and say so.
const TIME_TO_END: Duration = Duration::from_secs(30);

/// The time that a host has to make or remove a folder, with the connection.
const ERRAND_TIMEOUT: Period = Period::seconds(60);

/// How long a process that is about to exit waits for folders to be removed.
const LAST_REMOVALS: Duration = Duration::from_secs(5);

/// The folders that this process knows of on other hosts, by ticket, and the removals that are under way.
#[derive(Default)]
pub struct HostFolders {
    routes: Mutex<HashMap<String, Route>>,
    removals: TaskTracker,
    /// The hosts that have answered this process.
    reached: Mutex<HashSet<Login>>,
    /// How many times in a row each host has gone out of reach between the making of a folder and the script's start.
    false_starts: Mutex<HashMap<Login, usize>>,
}

fn route(remote: &Remote, context: Context) -> Result<Route, String> {
    let route = Route { folder: folder(context.effect)?.into(), login: remote.login.clone() };
    if remote.script.contains('\0') {
        return Err("the script holds a NUL byte".into());
    }
    route.arguments(&[]).map(|_| route)
}

fn with_time_to_end(timeout: Period) -> Period {
    Period::millis(timeout.as_millis().saturating_add(TIME_TO_END.as_millis() as u64))
}

fn is_out_of_reach(cause: &str) -> bool {
    OUT_OF_REACH.iter().any(|words| cause.contains(words))
}

/// Adds to ssh's own message that this attempt has changed nothing, so that a person knows that it is safe to retry.
fn say_if_unstarted(mut report: Report) -> Report {
    if let End::Disconnected { cause, was_sent: false } = &mut report.end {
        *cause = format!("{}; this attempt ran nothing on the host", cause.trim_end_matches('.'));
    }
    report
}

/// True if the report says for certain what has become of a change.
fn is_certain(report: &Report) -> bool {
    matches!(
        report.end,
        End::Done | End::Failed { .. } | End::NotStarted | End::Disconnected { was_sent: false, .. }
    )
}

impl Commands {
    /// Runs a script on another host.
    pub async fn run_remote(&self, remote: &Remote, context: Context<'_>) -> Report {
        let (route, env) = match route(remote, context).and_then(|route| Ok((route, variables(context)?))) {
            Ok(prepared) => prepared,
            Err(error) => return End::failed(error).into(),
        };
        let script = Script { text: &remote.script, env: &env, sudo: remote.sudo.as_deref() };
        let report = if let Purpose::Change(ticket) = context.purpose {
            let change = self.change(ticket, &route, &script, remote.input.as_deref(), context);
            say_if_unstarted(change.await.unwrap_or_else(|report| report))
        } else {
            let mut session = Session::new(&route, SessionKind::Read, |marker| script.read(marker).into());
            session.needs_new_connection = remote.needs_new_connection;
            self.reaching(&route, || Job::remote(session.clone(), context), context).await
        };
        report.settled()
    }

    /// Finds the result of a change whose intent an earlier process logged under `site`.
    pub async fn collect_remote(
        &self,
        ticket: &str,
        site: &str,
        remote: &Remote,
        context: Context<'_>,
    ) -> Report {
        let report = self.collect(ticket, site, context.stop).await;
        let Ok(route) = route(remote, context) else { return report.settled() };
        self.note_folder(ticket, &route);
        self.follow(ticket, &route, report, context).await.settled()
    }

    /// Runs a job that may be repeated, again if the connection is lost.
    async fn repeating(&self, mut job: impl FnMut() -> Job, stop: &CancellationToken) -> Report {
        for _ in 1..TRIES {
            let report = self.run(job(), stop).await;
            if !matches!(report.end, End::Disconnected { was_sent: true, .. }) {
                return report;
            }
        }
        self.run(job(), stop).await
    }

    /// Runs a job that may be repeated, and waits a while for a host that has answered before and is out of reach now.
    /// A poll does not wait, since it is there to say that.
    async fn reaching(&self, route: &Route, mut job: impl FnMut() -> Job, context: Context<'_>) -> Report {
        let Context { request, purpose, stop, .. } = context;
        let deadline = Instant::now() + UNREACHABLE_BEFORE_START.min(request.timeout).into();
        let mut failures = 0;
        loop {
            let report = self.repeating(&mut job, stop).await;
            let End::Disconnected { cause, was_sent: false } = &report.end else {
                if matches!(report.end, End::Done | End::Failed { code: Some(_), .. }) {
                    lock(&self.host_folders.reached).insert(route.login.clone());
                }
                return report;
            };
            failures += 1;
            let next = Instant::now() + RECONNECT.pause(failures).into();
            let may_pass = is_out_of_reach(cause) && purpose != Purpose::Check && self.had_link(route, cause);
            if !may_pass || next > deadline {
                return report;
            }
            if stop.run_until_cancelled(sleep_until(next)).await.is_none() {
                return End::NotStarted.into();
            }
        }
    }

    /// True if the host has answered before. Only ssh knows which hosts share a jump host, so for that any host's answer will do.
    fn had_link(&self, route: &Route, cause: &str) -> bool {
        let reached = lock(&self.host_folders.reached);
        reached.contains(&route.login) || cause.contains(JUMP_HOST_DOWN) && !reached.is_empty()
    }

    /// An error is the result of a change that has not started.
    async fn change(
        &self,
        ticket: &str,
        route: &Route,
        script: &Script<'_>,
        input: Option<&[u8]>,
        context: Context<'_>,
    ) -> Result<Report, Report> {
        let Context { request, stop, .. } = context;
        let unstarted = |report: Report| match say_if_unstarted(report).of_read().end {
            End::Stopped => Report::from(End::NotStarted),
            end => end.into(),
        };
        self.note_folder(ticket, route);
        let reserve = Job::errand(route, programs::reserve(ticket), ERRAND_TIMEOUT.min(request.timeout));
        let folder = match self.reaching(route, || reserve.clone(), context).await {
            Report { end: End::Done, output, .. } => output.stdout.trim_end_matches('\n').to_owned(),
            Report { end: End::Failed { code: Some(_), .. }, .. } => {
                let places = "$TMPDIR, /tmp, /var/tmp and $HOME";
                return Err(End::failed(format!(
                    "the host has no folder in which to keep the step's result: none of {places} can be written to, \
                     or it lacks the program mkdir"
                ))
                .into());
            }
            other => return Err(unstarted(other)),
        };
        let mut file = String::new();
        if let Some(bytes) = input {
            // Each try has its own file, since a link that was given up may yet deliver a part of an earlier one.
            let upload = || {
                file = format!("{folder}/input-{:08x}", rand::random::<u32>());
                let input = |_: &str| [file.as_bytes(), b"\n", bytes].concat();
                Job::remote(Session::new(route, SessionKind::Upload, input), context)
            };
            let report = self.reaching(route, upload, context).await;
            if !matches!(report.end, End::Done) {
                return Err(Report { output: report.output.clone(), ..unstarted(report) });
            }
        }
        let file = input.map(|_| file.as_str());
        let start = |marker: &str| script.start(marker, &folder, file, request.timeout).into();
        let job = Job {
            ticket: Some(ticket.to_owned()),
            timeout: with_time_to_end(request.timeout),
            ..Job::remote(Session::new(route, SessionKind::Change, start), context)
        };
        let report = self.run(job, stop).await;
        Ok(self.follow(ticket, route, report, context).await)
    }

    /// Counts how often in a row the link has dropped just before a script was to be sent. Returns true if it has this
    /// time, and the host has tries left.
    ///
    /// The keeper has recorded that result under the ticket, so only a new attempt, with a new ticket, may start the script.
    fn count_false_start(&self, route: &Route, start: &Report) -> bool {
        let mut false_starts = lock(&self.host_folders.false_starts);
        let before = false_starts.remove(&route.login).unwrap_or(0);
        let has_dropped =
            matches!(&start.end, End::Disconnected { cause, was_sent: false } if is_out_of_reach(cause));
        let tries_again = has_dropped && before + 1 < TRIES;
        if tries_again {
            false_starts.insert(route.login.clone(), before + 1);
        }
        tries_again
    }

    /// Asks the host about a change until it has said how that ended, unless `first` says so already.
    async fn follow(&self, ticket: &str, route: &Route, first: Report, context: Context<'_>) -> Report {
        if self.count_false_start(route, &first) {
            return End::NotStarted.into();
        }
        if is_certain(&first) {
            return first;
        }
        let Context { request, stop, .. } = context;
        let (began, time) = (Instant::now(), Duration::from(with_time_to_end(request.timeout)));
        let (mut reached, mut failures, mut output) = (began, 0, first.output);
        loop {
            let stops = stop.is_cancelled();
            let session = Session::new(route, SessionKind::Change, |marker| {
                programs::collect(marker, ticket, stops).into()
            });
            let job = Job {
                timeout: with_time_to_end(request.timeout),
                output_of: Some(ticket.to_owned()),
                ..Job::remote(session, context)
            };
            // A stop ends only the session that does not pass it on.
            let report = self.run(job, &if stops { CancellationToken::new() } else { stop.clone() }).await;
            if !report.output.is_empty() && !matches!(report.end, End::Disconnected { was_sent: false, .. }) {
                output = report.output;
            }
            let cause = match report.end {
                End::Disconnected { cause, was_sent: false } | End::Failed { error: cause, code: None } => {
                    cause
                }
                End::Disconnected { cause, was_sent: true } => {
                    (reached, failures) = (Instant::now(), 0);
                    cause
                }
                End::NotStarted | End::Unknown { .. } if !stops && stop.is_cancelled() => continue,
                end => return end.with(output),
            };
            let patience = if stops { UNREACHABLE_WHEN_STOPPING } else { UNREACHABLE };
            if reached.elapsed() > patience || began.elapsed() > time.saturating_add(UNREACHABLE) {
                let cause =
                    format!("the connection was lost, and its result could not be collected: {cause}");
                return End::unanswered(cause).with(output);
            }
            failures += 1;
            sleep(RECONNECT.pause(failures).into()).await;
        }
    }

    /// Notes that a host may have a folder for this ticket, also for a later process if this one is killed.
    fn note_folder(&self, ticket: &str, route: &Route) {
        lock(&self.host_folders.routes).insert(ticket.to_owned(), route.clone());
        self.spool.note_route(ticket, route);
    }

    /// Starts to remove the folder of a change whose result is committed, if it has one.
    pub(in crate::command) fn remove_folder(self: &Arc<Self>, ticket: &str) {
        if let Some(route) = lock(&self.host_folders.routes).remove(ticket) {
            self.remove_at(ticket.to_owned(), route);
        }
    }

    /// Starts to remove the folders that killed processes have left for a run, which has ended.
    /// The future waits a moment for that, and the removals go on if it is dropped.
    pub fn remove_folders_of(self: &Arc<Self>, uid: &str) -> impl Future<Output = ()> + use<> {
        let routes = self.spool.routes_of(uid).into_iter();
        let removals =
            futures_util::future::join_all(routes.map(|(ticket, route)| self.remove_at(ticket, route)));
        async { drop(timeout(LAST_REMOVALS, removals).await) }
    }

    fn remove_at(self: &Arc<Self>, ticket: String, route: Route) -> tokio::task::JoinHandle<()> {
        let this = self.clone();
        self.host_folders.removals.spawn(async move {
            let job = Job::errand(&route, programs::remove(&ticket), ERRAND_TIMEOUT);
            // A host that was never reached has no folder, and one that is down is tried again at the run's end.
            if this.repeating(|| job.clone(), &CancellationToken::new()).await.succeeded().is_ok() {
                this.spool.forget_route(&ticket);
            }
        })
    }

    /// Waits a moment for the removals that are under way.
    pub async fn finish_removals(&self) {
        self.host_folders.removals.close();
        let _ = timeout(LAST_REMOVALS, self.host_folders.removals.wait()).await;
    }
}
