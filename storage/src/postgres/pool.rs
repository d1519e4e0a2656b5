//! A pool of connections, on which no statement waits for ever.
//!
//! Every statement is a transaction by itself, so a client that freezes holds no lock.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql};
use tokio_postgres::{AsyncMessage, Config, Row, SimpleQueryMessage};

use super::limits::{BACKOFF, RETRY_TIMEOUT, STATEMENT_TIMEOUT};
use super::target::Target;
use crate::Error;

/// Whatever the database's defaults are, a commit is durable and each statement sees the latest commits.
/// The keepalives make the server drop a client that has vanished.
const SESSION: &str = "
    SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local');";

/// A session that need not write still keeps away from a standby, whose answers may be out of date.
const REFUSE_STANDBY: &str = "
    DO $$ BEGIN IF pg_is_in_recovery() THEN RAISE 'the server is a standby, which may lag'; END IF; END $$;";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// A callback that receives the payload of each notification.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// Why a statement has no result.
#[derive(Debug, Clone)]
pub enum QueryError {
    /// No connection was made. `busy` means that the server is reachable but full or starting. `read_only`
    /// means that a server accepted the login but would not accept writes.
    Unconnected { cause: String, busy: bool, read_only: bool },
    /// The statement timed out, and may have been executed.
    Timeout(Duration),
    /// The statement may have been executed, and another attempt may succeed.
    Transient(String),
    /// The statement was not executed, and retrying will not help.
    Refused(String),
}

impl From<tokio_postgres::Error> for QueryError {
    fn from(error: tokio_postgres::Error) -> QueryError {
        // The SQLSTATE classes for connection failures, read-only transactions, rollbacks, lack of resources,
        // lock timeouts, shutdown and I/O errors.
        const TRANSIENT: [&str; 7] = ["08", "25", "40", "53", "55P03", "57", "58"];
        match error.code() {
            Some(code) if !TRANSIENT.iter().any(|class| code.code().starts_with(class)) => {
                QueryError::Refused(describe(&error))
            }
            _ => QueryError::Transient(describe(&error)),
        }
    }
}

fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(db_error), _) => db_error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// Whether tokio-postgres rejected a server because the session was read-only, which it reports as an I/O
/// error.
fn is_read_only_session(error: &tokio_postgres::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::PermissionDenied && cause.raw_os_error().is_none())
}

/// A column of a row.
pub fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, Error> {
    row.try_get(index)
        .map_err(|error| Error::Unusable(format!("the schema is not rollbook's: {}", describe(&error))))
}

/// A column that holds text as bytes.
pub fn text(row: &Row, index: usize) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(column(row, index)?).into_owned())
}

/// A column that holds a count.
pub fn count(row: &Row, index: usize) -> Result<u64, Error> {
    column(row, index).map(i64::unsigned_abs)
}

/// Converts a count to a `bigint`. A count that is too large becomes the maximum, which matches no row.
pub fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// Counts the failures of one operation, to choose the pause before its next attempt and that attempt's
/// timeout.
#[derive(Default)]
pub struct Attempts {
    failures: u32,
    timeouts: u32,
}

impl Attempts {
    pub fn time(&self) -> Duration {
        STATEMENT_TIMEOUT.pause(self.timeouts + 1).into()
    }

    pub async fn pause(&mut self, failure: &QueryError) {
        tracing::debug!(?failure, "trying again");

        self.failures += 1;
        self.timeouts += u32::from(matches!(failure, QueryError::Timeout(_)));
        let pause = Duration::from(BACKOFF.pause(self.failures));
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

#[derive(Clone)]
pub struct ConnectionPool {
    connections: Pool<Connector>,
    pub target: Arc<Target>,
}

impl ConnectionPool {
    /// Creates a pool that connects on first use. With a listener, each connection subscribes to
    /// notifications.
    pub fn new(target: &Arc<Target>, size: usize, listener: Option<Listener>) -> Result<Self, Error> {
        let connections =
            Pool::builder(Connector { target: target.clone(), listener }).max_size(size).build();
        let connections = connections.map_err(|error| Error::Unusable(error.to_string()))?;
        Ok(Self { connections, target: target.clone() })
    }

    /// Makes the first connections. A failure is retried only if the server reports that it is busy.
    pub async fn connect_first(&self) -> Result<(), QueryError> {
        let (start, mut attempts) = (Instant::now(), Attempts::default());
        loop {
            match self.check_sessions().await {
                Ok(()) => return Ok(()),
                Err(failure @ QueryError::Unconnected { busy: true, .. })
                    if start.elapsed() < RETRY_TIMEOUT =>
                {
                    attempts.pause(&failure).await;
                }
                Err(failure) => return Err(failure),
            }
        }
    }

    /// Fails if a pooler shares the server's sessions between transactions. A session's settings, prepared statements and
    /// notifications would then be lost in the middle of a run.
    ///
    /// Such a pooler gives itself away when two connections reach one server process, or one connection reaches two.
    async fn check_sessions(&self) -> Result<(), QueryError> {
        let (clients, mut processes) =
            ([self.connection().await?, self.connection().await?], BTreeSet::new());
        let time = STATEMENT_TIMEOUT.max_backoff.into();
        for client in [0, 0, 1, 1, 0] {
            let answer = timeout(time, clients[client].simple_query("SELECT pg_backend_pid()")).await;
            for message in answer.map_err(|_| QueryError::Timeout(time))?? {
                if let SimpleQueryMessage::Row(row) = message {
                    processes.insert((row.get(0).map(str::to_owned), client));
                }
            }
        }
        match Vec::from_iter(processes)[..] {
            [(ref first, _), (ref second, _)] if first != second => Ok(()),
            _ => Err(QueryError::Refused(
                "it is reached through a pooler in transaction mode; connect directly, or set `pool_mode = session`".into(),
            )),
        }
    }

    /// Makes one attempt to run a statement.
    pub async fn once(
        &self,
        time: Duration,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, QueryError> {
        let client = self.connection().await?;
        let answer =
            timeout(time, async { client.query(&client.prepare_cached(sql).await?, parameters).await }).await;
        self.discard_if_broken(client, answer.map_or(Err(QueryError::Timeout(time)), |answer| Ok(answer?)))
    }

    /// Makes one attempt to run several statements, which are sent together and commit as one transaction.
    pub async fn script(&self, sql: &str) -> Result<(), QueryError> {
        let time = STATEMENT_TIMEOUT.max_backoff.into();
        let client = self.connection().await?;
        let answer = timeout(time, client.batch_execute(sql)).await;
        self.discard_if_broken(client, answer.map_or(Err(QueryError::Timeout(time)), |answer| Ok(answer?)))
    }

    /// Runs a statement that is safe to repeat, and retries it after timeouts and transient errors.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, Error> {
        let (start, mut attempts) = (Instant::now(), Attempts::default());
        loop {
            let failure = match self.once(attempts.time(), sql, parameters).await {
                Ok(rows) => return Ok(rows),
                Err(failure) => failure,
            };
            match failure {
                QueryError::Timeout(_) if attempts.timeouts + 1 < STATEMENT_TIMEOUT.attempts => {}
                QueryError::Unconnected { .. } | QueryError::Transient(_)
                    if start.elapsed() < RETRY_TIMEOUT => {}
                _ => return Err(self.error(failure)),
            }
            attempts.pause(&failure).await;
        }
    }

    pub fn error(&self, failure: QueryError) -> Error {
        let target = &self.target;
        let cause = match failure {
            QueryError::Unconnected { cause, .. } | QueryError::Transient(cause) => cause,
            QueryError::Timeout(time) => format!("no answer in {} seconds", time.as_secs()),
            QueryError::Refused(cause) => return Error::Unusable(format!("{target}: {cause}")),
        };
        Error::Unreachable(format!("{target}: {cause}"))
    }

    pub fn closed(&self) -> Error {
        self.error(QueryError::closed())
    }

    pub fn close(&self) {
        self.connections.close();
    }

    async fn connection(&self) -> Result<Object<Connector>, QueryError> {
        match timeout(RETRY_TIMEOUT.max(self.target.connect_timeout), Box::pin(self.connections.get())).await
        {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(PoolError::Backend(failure))) => Err(failure),
            Ok(Err(_)) => Err(QueryError::closed()),
            Err(_) => {
                let cause = "no connection came free in time".into();
                Err(QueryError::Unconnected { cause, busy: false, read_only: false })
            }
        }
    }

    /// After a connection failure, also closes the idle connections. They have probably failed too, and each
    /// would otherwise cost its own timeout.
    fn discard_if_broken<T>(
        &self,
        client: Object<Connector>,
        answer: Result<T, QueryError>,
    ) -> Result<T, QueryError> {
        if matches!(answer, Err(QueryError::Timeout(_) | QueryError::Transient(_))) {
            drop(Object::take(client));
            self.connections.retain(|_, _| false);
        }
        answer
    }
}

impl QueryError {
    fn closed() -> Self {
        Self::Refused("the store has been closed".into())
    }
}

struct Connector {
    target: Arc<Target>,
    listener: Option<Listener>,
}

impl Connector {
    async fn connect(&self, config: &Config) -> Result<ClientWrapper, tokio_postgres::Error> {
        let (client, mut connection) = config.connect(self.target.tls.clone()).await?;
        let listener = self.listener.clone();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                if let (AsyncMessage::Notification(notification), Some(listener)) = (message, &listener) {
                    listener(notification.payload());
                }
            }
        });
        let client = ClientWrapper::new(client, task);
        let listen = if self.listener.is_some() { "LISTEN rollbook" } else { "" };
        let check = if self.target.is_read_only { REFUSE_STANDBY } else { "" };
        client.batch_execute(&format!("{check}{SESSION}{listen}")).await?;
        Ok(client)
    }
}

impl Manager for Connector {
    type Type = ClientWrapper;
    type Error = QueryError;

    async fn create(&self) -> Result<ClientWrapper, QueryError> {
        let (mut causes, mut busy, mut read_only) = (Vec::new(), false, false);
        for configs in &self.target.hosts {
            for config in configs {
                let Ok(connected) = timeout(self.target.connect_timeout, self.connect(config)).await else {
                    causes.push(format!("no answer in {} seconds", self.target.connect_timeout.as_secs()));
                    break;
                };
                let error = match connected {
                    Ok(client) => return Ok(client),
                    Err(error) => error,
                };
                causes.push(describe(&error));
                read_only |= is_read_only_session(&error);
                let Some(code) = error.code() else { continue };
                busy |= [SqlState::TOO_MANY_CONNECTIONS, SqlState::CANNOT_CONNECT_NOW].contains(code);
                // Only a refusal by pg_hba.conf depends on TLS, so only then is the host's next configuration
                // worth trying.
                if *code != SqlState::INVALID_AUTHORIZATION_SPECIFICATION {
                    break;
                }
            }
        }
        causes.dedup();
        Err(QueryError::Unconnected { cause: causes.join("; "), busy, read_only })
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<QueryError> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
