//! The secrets that this process holds for any run. Every command inherits them, so every effect masks them.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use rollbook_engine::runtime;
use rollbook_storage::Store;
use rollbook_workflows::run::SECRET_NAMES;

/// Whether a value is likely to be an ordinary word in the output of a run that knows nothing of it, as `postgres` is.
fn may_be_ordinary(value: &str) -> bool {
    value.len() < 8 || value.len() <= 12 && value.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// How long the names that were read from the store count as current.
const FRESH: Duration = Duration::from_secs(1);

/// An empty secret counts as missing, since that is how CI systems pass one that a job may not read.
pub fn secret(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Default)]
pub struct DeclaredSecrets {
    values: Mutex<BTreeMap<String, String>>,
    /// When the store was last read. Held during a read, so that no run starts before the first has ended.
    read_at: tokio::sync::Mutex<Option<Instant>>,
}

impl DeclaredSecrets {
    pub fn add<'a>(&self, names: impl IntoIterator<Item = &'a String>) {
        let values = names.into_iter().filter_map(|name| Some((name.clone(), secret(name)?)));
        // Masking it everywhere would change that run's data, so it is only masked beside its name, as `env` prints it.
        let masked = |(name, value): (String, String)| {
            let text = if may_be_ordinary(&value) { format!("{name}={value}") } else { value };
            (name, text)
        };
        self.lock().extend(values.map(masked));
    }

    /// Adds those that runs of other processes have declared.
    pub async fn refresh(&self, store: &dyn Store) {
        let mut read_at = self.read_at.lock().await;
        // A store that cannot be read takes no commit either, and the run is then taken up again.
        if read_at.is_none_or(|at| at.elapsed() > FRESH)
            && let Ok(names) = runtime::notes(store, SECRET_NAMES).await
        {
            self.add(names.keys());
            *read_at = Some(Instant::now());
        }
    }

    pub fn values(&self) -> Vec<String> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
