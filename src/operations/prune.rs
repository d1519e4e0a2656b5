//! Dropping runs that ended long ago.

use rollbook_engine::runtime;
use rollbook_providers::Leftovers;

use crate::prelude::*;

/// What a prune did, or would do.
#[derive(Default, Serialize)]
pub struct Pruning {
    pub dry_run: bool,
    pub pruned: Vec<RunId>,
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
                _ if !info.finished => {
                    pruning.unfinished += 1;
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
                    format!("it has {} out; `{}` ends that", held.permit.id, held.fix())
                }
                (_, Some(lock), _) => format!("it has the lock on {lock}"),
                (_, _, Some(driver)) => format!("{driver} has it"),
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
