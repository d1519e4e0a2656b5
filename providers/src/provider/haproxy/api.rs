//! HAProxy's runtime API: one line on each connection, and text in reply.

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr},
};

use rollbook_workflows::limits::LISTING_BYTES;
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};

use crate::{prelude::*, provider::contract::Result, socket::SocketPath};

/// The time between two polls of a server's state.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The timeout of one reply.
const REPLY_TIMEOUT: Period = Period::seconds(10);

// The masks of `show servers state`, from HAProxy's management guide.
const FORCED_MAINT: u8 = 0x01;
const FORCED_DRAIN: u8 = 0x08;
const CHECK_CONFIGURED: u8 = 0x02;
const CHECK_ENABLED: u8 = 0x04;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;

/// The name of a backend or a server, validated so that it cannot end a command or add a word to one.
#[derive(Clone, Copy)]
pub struct Name<'a>(&'a str);

impl<'a> Name<'a> {
    pub fn new(name: &'a str) -> Result<Self, End> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            let error = format!("{name:?} cannot be a name in HAProxy: use letters, digits and `-_.:`");
            return Err(End::failed(error));
        }
        Ok(Self(name))
    }
}

impl Display for Name<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(self.0)
    }
}

/// A row of `show servers state`.
#[derive(Deserialize)]
struct StateRow {
    be_id: u32,
    srv_name: String,
    srv_addr: String,
    srv_port: u16,
    srv_op_state: u8,
    srv_admin_state: u8,
    srv_check_state: u8,
    srv_agent_state: u8,
}

/// A row of `show stat`.
#[derive(Deserialize)]
struct StatRow {
    svname: String,
    status: String,
    check_status: String,
    scur: u64,
    qcur: u64,
}

pub struct Server {
    pub name: String,
    /// Absent until HAProxy has resolved the server's host name.
    pub address: Option<SocketAddr>,
    pub status: String,
    pub check_status: String,
    /// Requests under way or queued. An idle connection is neither.
    pub busy: u64,
    pub is_up: bool,
    pub in_maint: bool,
    pub in_drain: bool,
    pub has_check: bool,
    pub is_checked: bool,
    pub has_agent: bool,
}

impl Server {
    fn new(state: StateRow, stat: StatRow) -> Self {
        Self {
            name: state.srv_name,
            address: state.srv_addr.parse::<IpAddr>().ok().map(|ip| SocketAddr::new(ip, state.srv_port)),
            status: stat.status,
            // The star says that another check is under way.
            check_status: stat.check_status.trim_start_matches("* ").to_owned(),
            busy: stat.scur.saturating_add(stat.qcur),
            is_up: matches!(state.srv_op_state, STARTING | RUNNING),
            in_maint: state.srv_admin_state & FORCED_MAINT != 0,
            in_drain: state.srv_admin_state & FORCED_DRAIN != 0,
            has_check: state.srv_check_state & CHECK_CONFIGURED != 0,
            is_checked: state.srv_check_state & CHECK_ENABLED != 0,
            has_agent: state.srv_agent_state & CHECK_CONFIGURED != 0,
        }
    }

    pub fn is_ready(&self) -> bool {
        !self.in_maint && !self.in_drain
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct RuntimeApi<'a> {
    pub socket: &'a str,
    pub backend: Name<'a>,
    pub context: Context<'a>,
}

impl RuntimeApi<'_> {
    pub async fn servers(&self) -> Result<Vec<Server>> {
        let command = format!("show servers state {}", self.backend);
        let reply = self.read(&command).await?;
        let states: Vec<StateRow> =
            self.table(&command, reply.strip_prefix("1\n").unwrap_or(&reply), b' ')?;
        let Some(first) = states.first() else { return Ok(Vec::new()) };
        // The backend is selected by its number, since a frontend may have the same name.
        let command = format!("show stat {} 4 -1", first.be_id);
        let stats: Vec<StatRow> = self.table(&command, &self.read(&command).await?, b',')?;
        let mut stats: HashMap<_, _> = stats.into_iter().map(|stat| (stat.svname.clone(), stat)).collect();
        // A server without statistics was deleted between the two replies.
        let join = |state: StateRow| stats.remove(&state.srv_name).map(|stat| Server::new(state, stat));
        Ok(states.into_iter().filter_map(join).collect())
    }

    pub async fn server(&self, name: Name<'_>) -> Result<Option<Server>> {
        Ok(self.servers().await?.into_iter().find(|server| server.name == name.0))
    }

    /// Sends a command that changes something, and returns the trimmed reply.
    pub async fn change(&self, command: &str) -> Result<String> {
        Ok(self.send(command).await?.trim().to_owned())
    }

    /// The failure of a command that got this reply.
    pub fn refusal(&self, command: &str, reply: &str) -> Report {
        let reply = reply.lines().map(str::trim).filter(|line| !line.is_empty()).take(3).collect::<Vec<_>>();
        End::failed(format!("HAProxy at {} refused `{command}`: {}", self.socket, reply.join(" "))).into()
    }

    async fn read(&self, command: &str) -> Result<String> {
        self.send(command).await.map_err(|report| match report.end {
            End::Unknown { interrupted: true, .. } => End::Stopped.into(),
            _ => report.of_read(),
        })
    }

    async fn send(&self, command: &str) -> Result<String> {
        let mut is_sent = false;
        let exchange = async {
            let mut stream = self.connect().await?;
            is_sent = true;
            stream.write_all(format!("{command}\n").as_bytes()).await?;
            let mut reply = Vec::new();
            stream.take(LISTING_BYTES as u64).read_to_end(&mut reply).await?;
            // Only the final empty line shows that a table is complete. Other replies may lack that line.
            if !reply.ends_with(if command.starts_with("show ") { b"\n\n" } else { b"\n" }) {
                return Err(io::Error::other("the reply was cut short"));
            }
            Ok(String::from_utf8_lossy(&reply).into_owned())
        };
        let limit = REPLY_TIMEOUT.min(self.context.request.timeout);
        let cause = match self.context.stop.run_until_cancelled(timeout(limit.into(), exchange)).await {
            Some(Ok(Ok(reply))) => return Ok(reply),
            Some(Ok(Err(error))) => error.to_string(),
            Some(Err(_)) => format!("timed out after {limit}"),
            None if is_sent => return Err(End::interrupted(format!("stopped during `{command}`")).into()),
            None => return Err(End::Stopped.into()),
        };
        Err(if is_sent {
            End::unanswered(format!("HAProxy at {} did not answer `{command}`: {cause}", self.socket)).into()
        } else {
            End::failed(format!("cannot connect to HAProxy at {}: {cause}", self.socket)).into()
        })
    }

    async fn connect(&self) -> io::Result<Box<dyn Stream>> {
        let has_port = self.socket.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if has_port && !self.socket.contains('/') {
            return Ok(Box::new(TcpStream::connect(self.socket).await?));
        }
        let path = SocketPath::new(&self.context.effect.folder.join(self.socket))?;
        loop {
            match UnixStream::connect(&path).await {
                // The socket's queue is full, as when many entries change at once.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(POLL_INTERVAL).await
                }
                stream => return Ok(Box::new(stream?)),
            }
        }
    }

    fn table<T: DeserializeOwned>(&self, command: &str, reply: &str, delimiter: u8) -> Result<Vec<T>> {
        let table = reply.strip_prefix("# ").ok_or_else(|| self.refusal(command, reply))?;
        let reader =
            csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(table.as_bytes());
        let socket = self.socket;
        let invalid = |error| {
            End::failed(format!("cannot read the reply of HAProxy at {socket} to `{command}`: {error}"))
        };
        Ok(reader.into_deserialize().collect::<Result<_, _>>().map_err(invalid)?)
    }
}
