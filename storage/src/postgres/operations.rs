//! The operations of a store. Writes go to the batch writer. Each read is a single statement, and so sees a
//! consistent state of the database.

use std::collections::hash_map::Entry;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio_postgres::{Row, types::ToSql};

use super::{
    Postgres,
    batch::{BatchWrite, WriteKind},
    limits::{PAGE_BYTES, PAGE_RECORDS, PRUNED_AT_ONCE},
    pool::{column, count, signed, text},
};
use crate::{
    Backend, Bytes, Cell, CellWrite, Commit, Contents, Error, Lease, LeaseGuard, Message, Query, RunId,
    RunInfo, Snapshot, Store, Until, locked, store::BLOBS,
};

const CATALOGUE: &str =
    "SELECT pruned, id, name, number, head, summary, finished, driver, trimmed FROM rollbook.catalogue";

#[async_trait]
impl Store for Postgres {
    async fn info(&self, run: &RunId) -> Result<RunInfo, Error> {
        let rows = self.readers.query(&format!("{CATALOGUE} WHERE id = $1"), &[&run.0.as_bytes()]).await?;
        run_info(run_row(run, &rows)?)
    }

    async fn list(&self, query: Query) -> Result<Vec<RunInfo>, Error> {
        let Query { name, unfinished, undriven, before, limit } = query;
        let (before, limit) = (before.map_or(i64::MAX, signed), limit.map(|limit| signed(limit as u64)));
        let name = name.as_ref().map(String::as_bytes);
        let mut parameters: Vec<&(dyn ToSql + Sync)> = vec![&before, &limit];
        // Each combination of filters is a separate statement, so that its plan can use the matching partial
        // index.
        let mut filters = String::from(if unfinished || undriven { "NOT finished" } else { "NOT pruned" });
        if undriven {
            filters += " AND driver IS NULL";
        }
        if let Some(name) = &name {
            filters += " AND sha256(name) = sha256($3)";
            parameters.push(name);
        }
        let sql = format!("{CATALOGUE} WHERE number < $1 AND {filters} ORDER BY number DESC LIMIT $2");
        self.readers.query(&sql, &parameters).await?.iter().map(run_info).collect()
    }

    async fn prune(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error> {
        let mut pruned = Vec::new();
        for runs in runs.chunks(PRUNED_AT_ONCE) {
            let writes: Vec<_> =
                runs.iter().map(|run| self.write(BatchWrite::new(WriteKind::Prune, run, 0))).collect();
            for (run, answer) in runs.iter().zip(join_all(writes).await) {
                match answer {
                    Ok(_) => pruned.push(run.clone()),
                    Err(Error::NoRun(_) | Error::Pruned(_) | Error::Driven { .. } | Error::Conflict(_)) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(pruned)
    }

    async fn close(&self) {
        self.writer.close(self.heartbeat.close().await).await;
        self.watcher.abort();
        self.waits.close(self.readers.closed());
        self.readers.close();
    }
}

#[async_trait]
impl Backend for Postgres {
    async fn create(&self, run: &RunId, name: &str, first: Commit) -> Result<Lease, Error> {
        let write =
            |process| BatchWrite::new(WriteKind::Create, run, process).named(name).with(first.clone());
        self.lease(run, &write).await
    }

    async fn acquire(&self, run: &RunId) -> Result<Lease, Error> {
        self.writable()?;
        self.heartbeat.takeover_grace().await?;
        self.lease(run, &|process| BatchWrite::new(WriteKind::Acquire, run, process)).await
    }

    async fn release(&self, lease: &Lease) -> Result<(), Error> {
        if let Entry::Occupied(held) = locked(&self.held).entry(lease.run.clone())
            && held.get().0 == lease.epoch
        {
            held.remove();
        }
        self.write(BatchWrite::new(WriteKind::Release, &lease.run, signed(lease.epoch))).await.map(drop)
    }

    fn lease_guard(&self, lease: &Lease) -> LeaseGuard {
        match locked(&self.held).get(&lease.run) {
            Some((epoch, lease_guard)) if *epoch == lease.epoch => lease_guard.clone(),
            _ => LeaseGuard::already_ended(),
        }
    }

    async fn append(&self, lease: &Lease, commit: Commit) -> Result<(), Error> {
        let write = BatchWrite::new(WriteKind::Append, &lease.run, signed(lease.epoch));
        self.write(write.with(commit)).await.map(drop)
    }

    async fn read(&self, run: &RunId, after: u64) -> Result<Vec<Bytes>, Error> {
        const PAGE: &str = "
            SELECT pruned, head, seq, body, trimmed FROM rollbook.runs LEFT JOIN LATERAL (
                SELECT seq, body, sum(length(body)) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) - length(body) AS before
                FROM rollbook.records WHERE run = number AND seq > $2 AND seq <= $3
            ) page ON before < $4 WHERE id = $1 ORDER BY seq";
        let (from, to) = (signed(after), signed(after).saturating_add(PAGE_RECORDS));
        let rows = self.readers.query(PAGE, &[&run.0.as_bytes(), &from, &to, &PAGE_BYTES]).await?;
        let (head, trimmed) = run_row(run, &rows).and_then(|row| Ok((count(row, 1)?, count(row, 4)?)))?;
        if after < trimmed {
            return Err(Error::Trimmed { run: run.clone(), through: trimmed });
        }
        if head <= after {
            return Ok(Vec::new());
        }
        let record = |(row, seq): (&Row, i64)| {
            if column::<Option<i64>>(row, 2)? != Some(seq) {
                let target = &self.readers.target;
                return Err(Error::Unusable(format!("{target}: run {run} has lost its record {seq}")));
            }
            bytes(row, 3)
        };
        rows.iter().zip(from + 1..).map(record).collect()
    }

    /// This may delete many rows, so it is done here and not in one of the writer's batches.
    async fn trim(&self, run: &RunId, through: u64) -> Result<(), Error> {
        // The run's row is locked last, so that its appends do not wait for the deletion.
        const TRIM: &str = "
            WITH target AS (
                SELECT number FROM rollbook.runs
                WHERE id = $1 AND NOT pruned AND trimmed < $2 AND ($2 < head OR head = trimmed)
            ), deleted AS (
                DELETE FROM rollbook.records WHERE run = (SELECT number FROM target) AND seq <= $2 RETURNING 1
            ), marked AS (
                UPDATE rollbook.runs SET trimmed = greatest(trimmed, $2), head = greatest(head, $2)
                WHERE number = (SELECT number FROM target) AND (SELECT count(*) FROM deleted) >= 0
            ) SELECT pruned FROM rollbook.runs WHERE id = $1";
        self.writable()?;
        run_row(run, &self.readers.query(TRIM, &[&run.0.as_bytes(), &signed(through)]).await?).map(drop)
    }

    async fn contents(&self) -> Result<Contents, Error> {
        // The rows are each run followed by its messages, and then the cells. All use the columns of the
        // catalogue.
        const CONTENTS: &str = "
            SELECT pruned, id, name, number, head, summary, finished, driver, trimmed, 'run' AS kind, 0 AS place
            FROM rollbook.catalogue
            UNION ALL SELECT NULL, NULL, NULL, run, id, body, NULL, NULL, NULL, 'message', id FROM rollbook.messages
            UNION ALL SELECT NULL, key, NULL, NULL, version, CASE WHEN position($1::bytea IN key) = 1 THEN '' ELSE value END,
                NULL, NULL, NULL, 'cell', 0 FROM rollbook.cells
            ORDER BY number, place, id";
        let mut contents = Contents::default();
        for row in &self.readers.query(CONTENTS, &[&BLOBS.as_bytes()]).await? {
            match (column(row, 9)?, contents.runs.last_mut()) {
                ("message", Some((_, inbox))) => {
                    inbox.push(Message { id: count(row, 4)?, body: bytes(row, 5)? })
                }
                ("cell", _) => contents.cells.push(Cell {
                    key: text(row, 1)?,
                    version: count(row, 4)?,
                    value: bytes(row, 5)?,
                }),
                _ if column(row, 0)? => contents.pruned.push(RunId(text(row, 1)?)),
                _ => contents.runs.push((run_info(row)?, Vec::new())),
            }
        }
        Ok(contents)
    }

    /// A snapshot is only a cache and may be large, so it is saved here and does not delay the writer's
    /// batches.
    async fn save_snapshot(&self, run: &RunId, Snapshot { seq, state }: Snapshot) -> Result<(), Error> {
        const SAVE: &str = "
            WITH saved AS (
                INSERT INTO rollbook.snapshots
                SELECT number, $2, $3 FROM rollbook.runs WHERE id = $1 AND head >= $2 AND NOT pruned
                ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, state = excluded.state
            ) SELECT pruned FROM rollbook.runs WHERE id = $1";
        self.writable()?;
        run_row(run, &self.readers.query(SAVE, &[&run.0.as_bytes(), &signed(seq), &&state[..]]).await?)
            .map(drop)
    }

    async fn snapshot(&self, run: &RunId) -> Result<Option<Snapshot>, Error> {
        let sql = "SELECT pruned, seq, state FROM rollbook.runs LEFT JOIN rollbook.snapshots ON run = number WHERE id = $1";
        let rows = self.readers.query(sql, &[&run.0.as_bytes()]).await?;
        let row = run_row(run, &rows)?;
        let seq = column::<Option<i64>>(row, 1)?;
        seq.map(|seq| Ok(Snapshot { seq: seq.unsigned_abs(), state: bytes(row, 2)? })).transpose()
    }

    async fn send(&self, run: &RunId, body: Bytes) -> Result<u64, Error> {
        let commit = Commit { summary: body, ..Commit::default() };
        self.write(BatchWrite::new(WriteKind::Send, run, 0).with(commit)).await
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<Message>, Error> {
        const INBOX: &str = "
            SELECT pruned, m.id, body FROM rollbook.runs r LEFT JOIN rollbook.messages m ON run = number
            WHERE r.id = $1 ORDER BY m.id";
        let rows = self.readers.query(INBOX, &[&run.0.as_bytes()]).await?;
        if column::<Option<i64>>(run_row(run, &rows)?, 1)?.is_none() {
            return Ok(Vec::new());
        }
        rows.iter().map(|row| Ok(Message { id: count(row, 1)?, body: bytes(row, 2)? })).collect()
    }

    async fn cell(&self, key: &str) -> Result<Option<Cell>, Error> {
        let sql = "SELECT key, version, value FROM rollbook.cells WHERE hash = sha256($1)";
        self.readers.query(sql, &[&key.as_bytes()]).await?.first().map(cell).transpose()
    }

    async fn first_cells(&self, prefix: &str, limit: usize) -> Result<Vec<Cell>, Error> {
        // The byte 0xff never occurs in UTF-8, so appending it gives an upper bound for all keys with the
        // prefix.
        const CELLS: &str = "
            SELECT key, version, CASE WHEN position($3::bytea IN key) = 1 THEN '' ELSE value END FROM rollbook.cells
            WHERE substr(key, 1, 512) BETWEEN substr($1::bytea, 1, 512) AND $2 AND key BETWEEN $1 AND $2
            ORDER BY substr(key, 1, 512), key LIMIT $4";
        let end = [prefix.as_bytes(), &[0xff]].concat();
        self.readers
            .query(CELLS, &[&prefix.as_bytes(), &end, &BLOBS.as_bytes(), &signed(limit as u64)])
            .await?
            .iter()
            .map(cell)
            .collect()
    }

    async fn write_cells(&self, cells: Vec<CellWrite>) -> Result<(), Error> {
        let commit = Commit { cells, ..Commit::default() };
        self.write(BatchWrite::without_run(WriteKind::Cells, 0).with(commit)).await.map(drop)
    }

    async fn wait(&self, until: Until) -> Result<(), Error> {
        self.waits.wait(until).await
    }
}

/// Returns the first row of a query about one run, or an error if the run is unknown or pruned. The first
/// column must be `pruned`.
fn run_row<'a>(run: &RunId, rows: &'a [Row]) -> Result<&'a Row, Error> {
    let row = rows.first().ok_or_else(|| Error::NoRun(run.clone()))?;
    if column(row, 0)? { Err(Error::Pruned(run.clone())) } else { Ok(row) }
}

fn bytes(row: &Row, index: usize) -> Result<Bytes, Error> {
    column::<Vec<u8>>(row, index).map(Bytes::from)
}

fn run_info(row: &Row) -> Result<RunInfo, Error> {
    Ok(RunInfo {
        id: RunId(text(row, 1)?),
        name: text(row, 2)?,
        number: count(row, 3)?,
        head: count(row, 4)?,
        trimmed: count(row, 8)?,
        summary: bytes(row, 5)?,
        finished: column(row, 6)?,
        driver: column(row, 7)?,
    })
}

fn cell(row: &Row) -> Result<Cell, Error> {
    Ok(Cell { key: text(row, 0)?, version: count(row, 1)?, value: bytes(row, 2)? })
}
