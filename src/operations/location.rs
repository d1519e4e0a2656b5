//! Which store `--store` names, and what belongs to it on this host.

use std::{fmt, os::unix::ffi::OsStrExt};

use rollbook_providers::host_name;
use rollbook_storage::{
    Embedded, Postgres, Target,
    internal::{has_password, store_id, without_password},
};

use crate::prelude::*;

/// A store that is not open yet.
pub enum Location {
    Folder(PathBuf),
    Database(Box<Target>),
}

pub fn default_folder() -> Result<PathBuf, Error> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|state| state.is_absolute());
    let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let no_home = || Error::Usage("there is no home folder for rollbook's state; set XDG_STATE_HOME".into());
    Ok(state.ok_or_else(no_home)?.join("rollbook"))
}

pub fn no_store(location: &impl fmt::Display) -> Error {
    rollbook_storage::Error::Unusable(format!("there is no store in {location}")).into()
}

/// A store, and the folder on this host for its spool.
pub type Opened = (Arc<dyn Store>, PathBuf);

/// Environment variables for commands, each with its new value, or `None` to remove it.
pub type Variables = Vec<(&'static str, Option<String>)>;

fn driver() -> String {
    format!("process {} on {}", std::process::id(), host_name())
}

fn with_spool(store: Postgres) -> Result<Opened, Error> {
    let folder = default_folder()?.join("postgres").join(store_id(&store));
    Ok((Arc::new(store), folder))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Database(target) => target.fmt(f),
        }
    }
}

impl Location {
    pub fn of(store: Option<&Path>) -> Result<Self, Error> {
        let Some(store) = store else { return default_folder().map(Self::Folder) };
        let text = store.to_string_lossy();
        let refuse = |error: &dyn fmt::Display| Error::Usage(format!("--store: {error}"));
        // A mistyped URL must not become a folder with a password in its name.
        if ["postgres:", "postgresql:"].iter().any(|scheme| text.starts_with(scheme))
            || ["://", "password="].iter().any(|sign| text.contains(sign))
        {
            let target = Target::new(&text, &|name| std::env::var(name).ok());
            return Ok(Self::Database(target.map_err(|error| refuse(&error))?.into()));
        }
        std::path::absolute(store).map(Self::Folder).map_err(|error| refuse(&error))
    }

    /// Opens the store, and makes it if there is none.
    pub async fn open(self) -> Result<Opened, Error> {
        match self {
            Self::Folder(folder) => Ok((Arc::new(Embedded::open(&folder, &driver()).await?), folder)),
            Self::Database(target) => with_spool(Box::pin(Postgres::open(*target, &driver())).await?),
        }
    }

    /// Opens the store if there is one, and otherwise leaves nothing behind.
    pub async fn open_existing(self) -> Result<Option<Opened>, Error> {
        match self {
            Self::Folder(folder) => Ok(Embedded::open_existing(&folder, &driver())
                .await?
                .map(|store| (Arc::new(store) as _, folder))),
            Self::Database(target) => {
                Box::pin(Postgres::open_existing(*target, &driver())).await?.map(with_spool).transpose()
            }
        }
    }

    /// The variables that would give commands the store's password, each with what they get in its place.
    pub fn censored_variables(&self) -> Variables {
        let mut variables = Vec::new();
        if let Some(url) = std::env::var("ROLLBOOK_STORE").ok().and_then(|url| without_password(&url)) {
            variables.push(("ROLLBOOK_STORE", Some(url)));
        }
        if let (Self::Database(target), Some(password)) = (self, std::env::var_os("PGPASSWORD"))
            && has_password(target, password.as_bytes())
        {
            variables.push(("PGPASSWORD", None));
        }
        variables
    }
}
