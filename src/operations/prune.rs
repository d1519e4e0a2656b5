//! Dropping runs that ended long ago, and the old events of runs that loop.

use rollbook_engine::{Time, runtime};
use rollbook_providers::Leftovers;

use crate::prelude::*;

/// What a prune did, or would do.
#[derive(Default, Serialize)]
pub struct Pruning {
    pub dry_run: bool,
    pub pruned: Vec<RunId>,
    /// Runs that go on, without their oldest events.
    pub trimmed: Vec<Trimmed>,
    /// Runs that are old enough to prune, but are kept.
    pub kept: Vec<Kept>,
    /// How many runs have ended too recently.
    pub recent: usize,
    pub unfinished: usize,
}

#[derive(Serialize)]
pub struct Kept {
    #[serde(rename = "run")]
    pub id: RunId,
    pub reason: String,
}

#[derive(Serialize)]
pub struct Trimmed {
    pub run: RunId,
    pub events: u64,
}

impl Service {
    /// Drops the runs that ended more than `age` ago, except those that someone may still have to act on.
    pub async fn prune(&self, age: Period, dry_run: bool) -> Result<Pruning, Error> {
        let holders = runtime::holders(&*self.store).await?;
        let locks: HashMap<_, _> = holders.into_iter().map(|(lock, run)| (run, lock)).collect();
        let (mut pruning, now) = (Pruning { dry_run, ..Pruning::default() }, Utc::now());
        let ledger = self.ledger().await?;
        for info in self.store.list(Query::default()).await? {
            let id = info.id.clone();
            let reason = match (runtime::summary::<Run>(&info), locks.get(&id.0), &info.driver) {
                (summary, ..) if !info.finished => {
                    pruning.unfinished += 1;
                    if summary.is_ok_and(|it| it.has_checkpoints()) {
                        pruning.trimmed.extend(self.trim(&info, age, now, dry_run).await?);
                    }
                    continue;
                }
                (Ok(summary), ..) if summary.updated + age > now => {
                    pruning.recent += 1;
                    continue;
                }
                (Err(error), ..) => error.to_string(),
                (Ok(summary), ..) if summary.holding => {
                    format!("it has holds in force; `rollbook release {id}` ends them")
                }
                _ if let Some(held) = ledger.permits().find(|it| it.holder.run == id.0) => {
                    format!("it has {} out of service; `{}` ends that", held.permit.id, held.fix())
                }
                (_, Some(lock), _) => format!("it has the lock on {lock}"),
                (_, _, Some(driver)) => format!("{driver} is running it"),
                _ => {
                    pruning.pruned.push(id);
                    continue;
                }
            };
            pruning.kept.push(Kept { id, reason });
        }
        if !dry_run {
            pruning.pruned = self.drop_runs(&pruning.pruned).await?;
            self.forget_destroyed(&pruning.pruned).await?;
            Box::pin(self.executor.files.prune()).await?;
            self.sweep_copies().await;
        }
        Ok(pruning)
    }

    /// Drops the events before a run's last checkpoint that is older than `age`.
    async fn trim(
        &self,
        info: &RunInfo,
        age: Period,
        now: Time,
        dry_run: bool,
    ) -> Result<Option<Trimmed>, Error> {
        let (mut cursor, mut through) = (self.cursor(info.id.clone(), info.trimmed), info.trimmed);
        loop {
            let page = match cursor.next(false).await {
                // A run that cannot be read is kept whole, for `store check` to report.
                Err(Error::Engine(runtime::Error::Broken { .. })) => return Ok(None),
                page => page?,
            };
            let old = &page[..page.partition_point(|entry| entry.time + age <= now)];
            through = old.iter().rfind(|entry| entry.is_checkpoint()).map_or(through, |entry| entry.seq - 1);
            if old.is_empty() {
                break;
            }
        }
        let events = through - info.trimmed;
        if events > 0 && !dry_run {
            self.store.trim(&info.id, through).await?;
        }
        Ok((events > 0).then(|| Trimmed { run: info.id.clone(), events }))
    }

    async fn drop_runs(&self, runs: &[RunId]) -> Result<Vec<RunId>, Error> {
        // The spool goes first: once a run is gone, nothing says which files were its own.
        // A run that has ended collects nothing more, even if it is rolled back later.
        let mut leftovers = Leftovers::list(&self.spool);
        for run in runs {
            if leftovers.is_empty() {
                break;
            }
            if let Ok(reader) = Reader::<Run>::load(self.store.clone(), run).await
                && reader.core().open().is_empty()
            {
                leftovers.remove(reader.core().state().uid());
            }
        }
        Ok(self.store.prune(runs).await?)
    }
}
