//! The keeper's ssh connections: one for each route, which all its sessions share.
//!
//! A connection is an `ssh` that is a control master, and whose own session is a shell that reads from the keeper. So it
//! ends with the keeper, however that ends. The shell also runs errands, which then need no session of their own.

use std::{
    fs::{DirBuilder, Permissions},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    process::Stdio,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use rollbook_engine::internal::PeriodExt;
use rollbook_workflows::limits::PARALLEL_HANDSHAKES;
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    sync::{Mutex as AsyncMutex, Semaphore},
    time::Instant,
};
use tokio_util::task::TaskTracker;

use crate::{
    command::ssh::{self, Markers, Route, Segment, Session, SessionKind},
    prelude::*,
};

/// A connection that has not been used for this long is closed, and so is the oldest of more than this many.
const IDLE_TIME: Duration = Duration::from_secs(60);
const MOST_IDLE: usize = 128;

/// How long a handshake counts against the limit. One that takes longer is waiting for a host that is down.
const HANDSHAKE_TURN: Duration = Duration::from_secs(3);

/// The time to reach a shell, beyond which the link is taken to be silent.
const LOGIN_TIME: Duration = Duration::from_secs(30);

/// How a handshake that was cut off or went silent is tried again, and how ssh says that it was. A silence after the
/// banner is "Connection to HOST port N timed out", while a host that is down is "connect to host …", and is not retried.
const HANDSHAKES: Retry =
    Retry { attempts: 5, backoff: Period::millis(200), max_backoff: Period::seconds(2) };
const CUT_OFF: [&str; 7] = [
    "reset",
    "closed",
    "Broken pipe",
    "banner exchange",
    "Connection to ",
    "not responding",
    "did not reach a shell",
];

/// The time that a client has to exit, and to close its pipes after that.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// The most that is kept of what a client or an errand prints.
const MOST_BYTES: u64 = 64 * 1024;

type Slot = Arc<AsyncMutex<Option<Arc<Connection>>>>;

pub struct Connections {
    slots: Mutex<HashMap<Route, Slot>>,
    handshakes: Arc<Semaphore>,
    /// The private folder of the control sockets. The spool's own path may be too long for a socket's.
    sockets: OnceLock<io::Result<TempDir>>,
    count: AtomicU64,
    closing: CancellationToken,
    clients: TaskTracker,
}

pub struct Connection {
    /// The client's command line for a session, up to the remote command.
    pub arguments: Vec<String>,
    shell: AsyncMutex<Shell>,
    last_used: Mutex<Instant>,
    closed: CancellationToken,
}

/// The shell in a connection's own session.
struct Shell {
    input: ChildStdin,
    output: ChildStdout,
    markers: Markers,
    /// The text with which its markers start.
    marker: String,
}

fn unreached(cause: impl ToString) -> End {
    End::Disconnected { cause: cause.to_string(), was_sent: false }
}

fn client(route: &Route, arguments: &[String]) -> Command {
    let mut command = Command::new(&arguments[0]);
    command.args(&arguments[1..]).current_dir(&route.folder).process_group(0).kill_on_drop(true);
    command
}

impl Connections {
    pub fn new() -> Self {
        let (slots, sockets, count, closing, clients) = Default::default();
        Self {
            slots,
            handshakes: Semaphore::new(PARALLEL_HANDSHAKES).into(),
            sockets,
            count,
            closing,
            clients,
        }
    }

    /// The connection for a route. A new one has `limit` to reach a shell, not counting its wait for a turn.
    pub async fn get(&self, route: &Route, limit: Period, must_be_new: bool) -> Result<Arc<Connection>, End> {
        let slot = lock(&self.slots).entry(route.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        match slot.take() {
            Some(connection) if must_be_new => connection.close(),
            Some(connection) if !connection.closed.is_cancelled() => {
                return Ok(slot.insert(connection).clone());
            }
            _ => self.close_idle(),
        }
        let (mut left, mut failures) = (Duration::from(limit), 0);
        loop {
            let turn = self.handshakes.clone().acquire_owned().await;
            let (began, mut connecting) =
                (Instant::now(), Box::pin(self.connect(route, left.min(LOGIN_TIME))));
            let early = timeout(HANDSHAKE_TURN, &mut connecting).await;
            drop(turn);
            let cause = match if let Ok(result) = early { result } else { connecting.await } {
                Ok(connection) => return Ok(slot.insert(connection.into()).clone()),
                Err(cause) => cause,
            };
            failures += 1;
            let pause = HANDSHAKES.delay(failures).map(Duration::from);
            left = left.saturating_sub(began.elapsed() + pause.unwrap_or_default());
            match pause {
                Some(pause) if !left.is_zero() && CUT_OFF.iter().any(|words| cause.contains(words)) => {
                    sleep(pause).await
                }
                _ => return Err(unreached(cause)),
            }
        }
    }

    async fn connect(&self, route: &Route, limit: Duration) -> Result<Connection, String> {
        let deadline = Instant::now() + limit;
        let too_slow = |_| {
            format!(
                "ssh did not reach a shell on the host within {}",
                Period::millis(limit.as_millis() as u64).rounded()
            )
        };
        let cannot_start =
            |error| format!("cannot start ssh in {}: {error}", Path::new(&route.folder).display());
        // A master that the user has opened may be the only way in, as when logging in takes a second factor.
        let mut check = client(route, &route.arguments(&["-O", "check"])?);
        let check = check.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        let (mut own, mut shared) = (Vec::new(), Vec::new());
        let socket = self.socket_path()?;
        if !tokio::time::timeout_at(deadline, check).await.map_err(too_slow)?.map_err(cannot_start)?.success()
        {
            own = vec!["-o", "ControlMaster=yes", "-o", "ControlPersist=no", "-S", &socket];
            shared = vec!["-o", "ControlMaster=no", "-o", "ClearAllForwardings=yes", "-S", &socket];
        }
        let mut marker = String::new();
        let session = Session::new(route, SessionKind::Read, |start| {
            marker = start.to_owned();
            Vec::new()
        });
        let mut command = client(route, &route.arguments(&own)?);
        command.arg(session.greeting()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(cannot_start)?;
        let (Some(input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err("ssh has no pipes".into());
        };
        let closed = self.closing.child_token();
        let guard = closed.clone().drop_guard();
        let said = self.clients.spawn(supervise(child, errors, closed.clone()));
        let mut shell = Shell { input, output, markers: session.markers(), marker };
        if let Err(banner) = tokio::time::timeout_at(deadline, shell.next_marker()).await.map_err(too_slow)? {
            let said = banner + "\n" + &said.await.unwrap_or_default();
            let cause = ssh::failure_cause(&said, &route.login.host);
            return Err(format!("ssh: {}", cause.as_deref().unwrap_or("the connection was closed")));
        }
        guard.disarm();
        let (arguments, last_used) = (route.arguments(&shared)?, Instant::now().into());
        Ok(Connection { arguments, shell: shell.into(), last_used, closed })
    }

    fn socket_path(&self) -> Result<String, String> {
        let folder = self.sockets.get_or_init(|| {
            let usual = Some(std::env::temp_dir())
                .filter(|place| place.is_absolute() && place.as_os_str().len() < 50);
            let mut folder = tempfile::Builder::new();
            folder.prefix("rollbook-ssh-").permissions(Permissions::from_mode(0o700));
            folder.tempdir_in(usual.as_deref().unwrap_or(Path::new("/tmp")))
        });
        let folder =
            folder.as_ref().map_err(|error| format!("cannot make a folder for ssh's sockets: {error}"))?;
        // A cleaner of old files may have removed it under a server, and another user may have taken its name since.
        let _ = DirBuilder::new().mode(0o700).create(folder);
        if !folder.path().symlink_metadata().is_ok_and(|it| it.uid() == geteuid().as_raw()) {
            return Err(format!(
                "the folder of ssh's sockets, {}, is not this user's",
                folder.path().display()
            ));
        }
        Ok(format!("{}/{}", folder.path().display(), self.count.fetch_add(1, Ordering::Relaxed)))
    }

    /// Runs shell text that is quick, and safe to repeat.
    pub async fn run_errand(&self, route: &Route, text: &str, limit: Period) -> Report {
        let connection = match self.get(route, limit, false).await {
            Ok(connection) => connection,
            Err(end) => return end.into(),
        };
        let mut shell = connection.shell.lock().await;
        // An errand that is cut short would leave its answer for the next.
        let guard = connection.closed.clone().drop_guard();
        let line = format!("(\n{text}\n) </dev/null; echo \"{} $?\"\n", shell.marker);
        let answer = timeout(limit.into(), async {
            shell.input.write_all(line.as_bytes()).await.ok()?;
            shell.next_marker().await.ok()
        });
        let Ok(Some((stdout, status))) = answer.await else {
            return End::Disconnected { cause: "the ssh connection was lost".into(), was_sent: true }.into();
        };
        guard.disarm();
        connection.touch();
        ssh::programs::ending(&status, limit).with(Output { stdout, ..Output::default() })
    }

    /// Closes the connections that nothing has used for a while, and the oldest if there are too many.
    pub fn close_idle(&self) {
        let mut slots = lock(&self.slots);
        let unused =
            slots.iter().filter(|(_, slot)| Arc::strong_count(slot) == 1).filter_map(|(route, slot)| {
                match &*slot.try_lock().ok()? {
                    Some(connection) if Arc::strong_count(connection) > 1 => None,
                    Some(connection) => Some((lock(&connection.last_used).elapsed(), route.clone())),
                    None => Some((Duration::MAX, route.clone())),
                }
            });
        let mut unused = Vec::from_iter(unused);
        unused.sort_by_key(|(idle, _)| *idle);
        for (rank, (idle, route)) in unused.into_iter().enumerate() {
            if rank >= MOST_IDLE || idle >= IDLE_TIME {
                slots.remove(&route);
            }
        }
    }

    pub async fn close_all(&self) {
        self.closing.cancel();
        self.clients.close();
        self.clients.wait().await;
        if let Some(Ok(folder)) = self.sockets.get() {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

/// Waits until a connection's client ends or is to be closed, and returns what it has printed about that.
async fn supervise(mut child: Child, errors: ChildStderr, closed: CancellationToken) -> String {
    let (mut said, mut errors) = (Vec::new(), errors.take(MOST_BYTES));
    let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let read_for_ever = async {
        let _ = errors.read_to_end(&mut said).await;
        let _ = tokio::io::copy(errors.get_mut(), &mut tokio::io::sink()).await;
        std::future::pending().await
    };
    tokio::select! {
        _ = child.wait() => closed.cancel(),
        () = read_for_ever => {}
        () = closed.cancelled() => {
            let _ = group.map(|group| kill_process_group(group, Signal::TERM));
            let _ = timeout(EXIT_TIME, child.wait()).await;
            return String::new();
        }
    }
    // A proxy command may keep the pipe open.
    let _ = timeout(EXIT_TIME, errors.read_to_end(&mut said)).await;
    String::from_utf8_lossy(&said).into()
}

impl Shell {
    /// Reads up to the next marker, and returns the text before it with the marker's word. If the output ends first, the
    /// error is the text.
    async fn next_marker(&mut self) -> Result<(String, String), String> {
        let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = self.output.read(&mut buffer).await {
            for segment in self.markers.split(&buffer[..length]) {
                let word = match segment {
                    Segment::Text(more) => {
                        text.extend(more);
                        text.truncate(MOST_BYTES as usize);
                        continue;
                    }
                    Segment::Ready => String::new(),
                    Segment::Ended(word) => word,
                };
                return Ok((String::from_utf8_lossy(&text).into(), word));
            }
        }
        Err(String::from_utf8_lossy(&text).into())
    }
}

impl Connection {
    pub fn touch(&self) {
        *lock(&self.last_used) = Instant::now();
    }

    pub fn close(&self) {
        self.closed.cancel();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
