//! The secrets that this process holds for any run. Every command inherits them, so every effect masks them.

use std::{sync::Mutex, time::Instant};

use aho_corasick::AhoCorasick;
use rollbook_engine::runtime;
use rollbook_storage::Store;
use rollbook_workflows::{
    definition::{Definition, Manifest},
    run::SECRET_NAMES,
};

use crate::{environment::variable, prelude::*};

/// Whether a value, such as `postgres`, is likely to occur as an ordinary word in the output of unrelated
/// runs.
fn may_be_ordinary(value: &str) -> bool {
    value.len() < 8 || value.len() <= 12 && value.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// How long the names that were read from the store count as current.
const MAX_AGE: Duration = Duration::from_secs(1);

/// Refuses a definition that would put the value of a secret into the store, within one of its files.
///
/// The secrets are those that the definition declares, those in `others`, and this process's token for a server.
pub fn refuse_secrets_in_files(definition: &Definition, others: &[String]) -> Result<(), String> {
    let Some((files, contents)) = definition.files.as_ref().and_then(|it| Some((it, it.contents.as_ref()?)))
    else {
        return Ok(());
    };
    let secrets = DeclaredSecrets::default();
    secrets.add(definition.secrets.iter().chain(others).chain([&"ROLLBOOK_TOKEN".to_owned()]));
    let (names, values): (Vec<_>, Vec<_>) = lock(&secrets.values).clone().into_iter().unzip();
    let search = AhoCorasick::new(values).map_err(|error| error.to_string())?;
    let manifest = Manifest::parse(contents.get(&files.manifest)?)?;
    for hash in manifest.hashes() {
        if let Some(found) = search.find(&contents.get(hash)?[..]) {
            let path = manifest.private_copy.iter().find(|(_, file)| file.hash == *hash);
            let file = path.map_or("a file of a `copy` or `script` step", |(path, _)| path);
            return Err(format!(
                "{file} has the value of the secret {}, and would be stored with the run. Take the value out: \
                 commands get a secret as a variable, and a `copy` with `template` can fill it in",
                names[found.pattern()]
            ));
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct DeclaredSecrets {
    values: Mutex<BTreeMap<String, String>>,
    /// When the store was last read. The lock is held during a read, so that no run starts before the first
    /// read ends.
    read_at: tokio::sync::Mutex<Option<Instant>>,
}

impl DeclaredSecrets {
    pub fn add<'a>(&self, names: impl IntoIterator<Item = &'a String>) {
        let values = names.into_iter().filter_map(|name| Some((name.clone(), variable(name)?)));
        // Masking an ordinary word everywhere would corrupt other runs' data. So such a value is masked only
        // as `NAME=value`, which is how `env` prints it.
        let masked = |(name, value): (String, String)| {
            let text = if may_be_ordinary(&value) { format!("{name}={value}") } else { value };
            (name, text)
        };
        lock(&self.values).extend(values.map(masked));
    }

    /// Adds the secrets that runs of other processes have declared.
    pub async fn refresh(&self, store: &dyn Store) {
        let mut read_at = self.read_at.lock().await;
        // A read error can be ignored: such a store accepts no commit either, so the run restarts and reads
        // again.
        if read_at.is_none_or(|at| at.elapsed() > MAX_AGE)
            && let Ok(names) = runtime::notes(store, SECRET_NAMES).await
        {
            self.add(names.keys());
            *read_at = Some(Instant::now());
        }
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.values).keys().cloned().collect()
    }

    pub fn values(&self) -> Vec<String> {
        lock(&self.values).values().cloned().collect()
    }
}
