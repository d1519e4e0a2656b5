//! A pool of connections, on which no statement waits for ever.
//!
//! Every statement is a transaction by itself, so a client that freezes holds no lock.

use std::error::Error as _;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql};
use tokio_postgres::{AsyncMessage, Config, Row};

use super::limits::{ANSWER_TIME, DOUBLINGS, PATIENCE, RETRY_PAUSES};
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
pub enum Fault {
    /// No connection was made. `busy` means that the server is reachable but full or starting. `read_only`
    /// means that a server accepted the login but would not accept writes.
    Unconnected { cause: String, busy: bool, read_only: bool },
    /// The statement timed out, and may have been executed.
    Silence(Duration),
    /// The statement may have been executed, and another attempt may succeed.
    Passing(String),
    /// The statement was not executed, and retrying will not help.
    Refused(String),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Fault {
        // The SQLSTATE classes for connection failures, read-only transactions, rollbacks, lack of resources,
        // lock timeouts, shutdown and I/O errors.
        const PASSING: [&str; 7] = ["08", "25", "40", "53", "55P03", "57", "58"];
        match error.code() {
            Some(code) if !PASSING.iter().any(|class| code.code().starts_with(class)) => {
                Fault::Refused(words(&error))
            }
            _ => Fault::Passing(words(&error)),
        }
    }
}

fn words(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(said), _) => said.message().to_owned(),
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
        .map_err(|error| Error::Unusable(format!("the schema is not rollbook's: {}", words(&error))))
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
pub struct Tries {
    failures: u32,
    silences: u32,
}

impl Tries {
    pub fn time(&self) -> Duration {
        ANSWER_TIME * (1 << self.silences.min(DOUBLINGS))
    }

    pub async fn pause(&mut self, fault: &Fault) {
        tracing::debug!(?fault, "trying again");
        let (first, longest) = RETRY_PAUSES;
        let pause = first.saturating_mul(2u32.saturating_pow(self.failures)).min(longest);
        self.failures += 1;
        self.silences += u32::from(matches!(fault, Fault::Silence(_)));
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

#[derive(Clone)]
pub struct Link {
    pool: Pool<Dialer>,
    pub target: Arc<Target>,
}

impl Link {
    /// Creates a pool that connects on first use. With a listener, each connection subscribes to
    /// notifications.
    pub fn new(target: &Arc<Target>, size: usize, listener: Option<Listener>) -> Result<Link, Error> {
        let pool = Pool::builder(Dialer { target: target.clone(), listener }).max_size(size).build();
        Ok(Link { pool: pool.map_err(|error| Error::Unusable(error.to_string()))?, target: target.clone() })
    }

    /// Makes the first connection. A failure is retried only if the server reports that it is busy.
    pub async fn reach(&self) -> Result<(), Fault> {
        let (start, mut tries) = (Instant::now(), Tries::default());
        loop {
            match self.connection().await {
                Ok(_) => return Ok(()),
                Err(fault @ Fault::Unconnected { busy: true, .. }) if start.elapsed() < PATIENCE => {
                    tries.pause(&fault).await;
                }
                Err(fault) => return Err(fault),
            }
        }
    }

    /// Makes one attempt to run a statement.
    pub async fn once(
        &self,
        time: Duration,
        sql: &str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let client = self.connection().await?;
        let answer =
            timeout(time, async { client.query(&client.prepare_cached(sql).await?, parameters).await }).await;
        self.judge(client, answer.map_or(Err(Fault::Silence(time)), |answer| Ok(answer?)))
    }

    /// Makes one attempt to run several statements, which are sent together and commit as one transaction.
    pub async fn script(&self, time: Duration, sql: &str) -> Result<(), Fault> {
        let client = self.connection().await?;
        let answer = timeout(time, client.batch_execute(sql)).await;
        self.judge(client, answer.map_or(Err(Fault::Silence(time)), |answer| Ok(answer?)))
    }

    /// Runs a statement that is safe to repeat, and retries it after timeouts and transient errors.
    pub async fn query(&self, sql: &str, parameters: Parameters<'_>) -> Result<Vec<Row>, Error> {
        let (start, mut tries) = (Instant::now(), Tries::default());
        loop {
            let fault = match self.once(tries.time(), sql, parameters).await {
                Ok(rows) => return Ok(rows),
                Err(fault) => fault,
            };
            match fault {
                Fault::Silence(_) if tries.silences < DOUBLINGS => {}
                Fault::Unconnected { .. } | Fault::Passing(_) if start.elapsed() < PATIENCE => {}
                _ => return Err(self.error(fault)),
            }
            tries.pause(&fault).await;
        }
    }

    pub fn error(&self, fault: Fault) -> Error {
        let target = &self.target;
        match fault {
            Fault::Unconnected { cause, .. } | Fault::Passing(cause) => {
                Error::Unreachable(format!("{target}: {cause}"))
            }
            Fault::Silence(time) => {
                Error::Unreachable(format!("{target}: no answer in {} seconds", time.as_secs()))
            }
            Fault::Refused(cause) => Error::Unusable(format!("{target}: {cause}")),
        }
    }

    pub fn closed(&self) -> Error {
        self.error(Fault::closed())
    }

    pub fn close(&self) {
        self.pool.close();
    }

    async fn connection(&self) -> Result<Object<Dialer>, Fault> {
        match timeout(PATIENCE.max(self.target.connect_time), Box::pin(self.pool.get())).await {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(PoolError::Backend(fault))) => Err(fault),
            Ok(Err(_)) => Err(Fault::closed()),
            Err(_) => Err(Fault::Unconnected {
                cause: "no connection came free in time".into(),
                busy: false,
                read_only: false,
            }),
        }
    }

    /// After a connection failure, also closes the idle connections. They have probably failed too, and each
    /// would otherwise cost its own timeout.
    fn judge<T>(&self, client: Object<Dialer>, answer: Result<T, Fault>) -> Result<T, Fault> {
        if matches!(answer, Err(Fault::Silence(_) | Fault::Passing(_))) {
            drop(Object::take(client));
            self.pool.retain(|_, _| false);
        }
        answer
    }
}

impl Fault {
    fn closed() -> Fault {
        Fault::Refused("the store has been closed".into())
    }
}

struct Dialer {
    target: Arc<Target>,
    listener: Option<Listener>,
}

impl Dialer {
    async fn dial(&self, config: &Config) -> Result<ClientWrapper, tokio_postgres::Error> {
        let (client, mut connection) = config.connect(self.target.tls.clone()).await?;
        let listener = self.listener.clone();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) =
                std::future::poll_fn(|context| connection.poll_message(context)).await
            {
                if let (AsyncMessage::Notification(news), Some(listener)) = (message, &listener) {
                    listener(news.payload());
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

impl Manager for Dialer {
    type Type = ClientWrapper;
    type Error = Fault;

    async fn create(&self) -> Result<ClientWrapper, Fault> {
        let (mut causes, mut busy, mut read_only) = (Vec::new(), false, false);
        for ways in &self.target.hosts {
            for config in ways {
                let Ok(dialled) = timeout(self.target.connect_time, self.dial(config)).await else {
                    causes.push(format!("no answer in {} seconds", self.target.connect_time.as_secs()));
                    break;
                };
                let error = match dialled {
                    Ok(client) => return Ok(client),
                    Err(error) => error,
                };
                causes.push(words(&error));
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
        Err(Fault::Unconnected { cause: causes.join("; "), busy, read_only })
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Fault> {
        if client.is_closed() { Err(RecycleError::message("closed")) } else { Ok(()) }
    }
}
