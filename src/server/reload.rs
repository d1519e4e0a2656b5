//! The tokens and the runbooks, which a server reads at its start and again on SIGHUP.

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};

use super::{Settings, tokens::Tokens};
use crate::{generated_token, operations::Runbooks, prelude::*};

/// The last good version of something that is read again. A request keeps to the version that it began with.
pub type Current<T> = watch::Receiver<Arc<T>>;

pub struct Reloader {
    pub tokens: watch::Sender<Arc<Tokens>>,
    pub runbooks: watch::Sender<Arc<Runbooks>>,
    token_file: TokenFile,
    runbook_folder: Option<PathBuf>,
    hangups: Signal,
}

enum TokenFile {
    Given(PathBuf),
    Generated(PathBuf),
}

impl TokenFile {
    fn read(&self) -> Result<Tokens, Error> {
        match self {
            Self::Given(file) => Tokens::read(file),
            Self::Generated(file) => Tokens::generated(file),
        }
    }
}

async fn read_runbooks(folder: Option<PathBuf>) -> Result<Runbooks, Error> {
    let Some(folder) = folder else { return Ok(Runbooks::default()) };
    tokio::task::spawn_blocking(move || Runbooks::read(&folder)).await.map_err(std::io::Error::other)?
}

impl Reloader {
    pub async fn new(settings: &Settings, store: Option<&Path>) -> Result<Self, Error> {
        let token_file = match &settings.tokens {
            Some(file) => TokenFile::Given(file.clone()),
            None => TokenFile::Generated(generated_token::file(store)?),
        };
        let reloader = Self {
            hangups: signal(SignalKind::hangup())?,
            tokens: watch::Sender::new(token_file.read()?.into()),
            runbooks: watch::Sender::new(read_runbooks(settings.runbooks.clone()).await?.into()),
            runbook_folder: settings.runbooks.clone(),
            token_file,
        };
        reloader.warn_of_unknown_runbooks();
        Ok(reloader)
    }

    /// The file that holds the server's token, if the server generated that token.
    pub fn generated_token_file(&self) -> Option<&Path> {
        if let TokenFile::Generated(file) = &self.token_file { Some(file) } else { None }
    }

    /// Never returns. A fault in the tokens does not hold the runbooks back, nor one in the runbooks the tokens.
    pub async fn reload_on_hangup(&mut self) -> ! {
        while self.hangups.recv().await.is_some() {
            match self.token_file.read() {
                Ok(tokens) => drop(self.tokens.send_replace(tokens.into())),
                Err(error) => tracing::error!("{error}; the last good tokens stay in force"),
            }
            match read_runbooks(self.runbook_folder.clone()).await {
                Ok(runbooks) => drop(self.runbooks.send_replace(runbooks.into())),
                Err(error) => tracing::error!("{error}; the last good runbooks stay in force"),
            }
            self.warn_of_unknown_runbooks();
            tracing::info!(runbooks = self.runbooks.borrow().list().count(), "SIGHUP has been handled");
        }
        loop {
            std::future::pending::<()>().await;
        }
    }

    fn warn_of_unknown_runbooks(&self) {
        let (tokens, runbooks) = (self.tokens.borrow(), self.runbooks.borrow());
        for caller in tokens.callers() {
            // The name is not logged, since it may be a token in the wrong column.
            if caller
                .runbooks
                .iter()
                .flatten()
                .any(|name| runbooks.list().all(|runbook| runbook.name != *name))
            {
                tracing::warn!(
                    "the token {} is limited to a runbook that the server does not have",
                    caller.name
                );
            }
        }
    }
}
