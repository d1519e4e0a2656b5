//! The executor, for a pretend cluster that takes requests as lines of a file, each with its ticket.

use std::{
    fs::OpenOptions,
    io::{self, Read, Write},
    path::PathBuf,
    time::Duration,
};

use rollbook_engine::runtime::{CancellationToken, Executor, async_trait};

use crate::kind::{Move, Outcome, Rebalance};

pub struct Cluster {
    pub requests: PathBuf,
    pub move_time: Duration,
}

impl Cluster {
    fn send(&self, request: &str) -> io::Result<()> {
        OpenOptions::new().create(true).append(true).open(&self.requests)?.write_all(request.as_bytes())
    }

    fn has(&self, request: &str) -> io::Result<bool> {
        let mut all = String::new();
        OpenOptions::new()
            .create(true)
            .append(true)
            .read(true)
            .open(&self.requests)?
            .read_to_string(&mut all)?;
        Ok(all.contains(request))
    }
}

#[async_trait]
impl Executor<Rebalance> for Cluster {
    fn site(&self) -> String {
        self.requests.display().to_string()
    }

    async fn perform(
        &self,
        ticket: &str,
        inherited: Option<&str>,
        effect: Move,
        _stop: CancellationToken,
    ) -> Outcome {
        let request = format!("{ticket} {}\n", effect.shard);
        // A process that was killed may have sent it, so inherited work is only looked up.
        let is_sent =
            if inherited.is_some() { self.has(&request) } else { self.send(&request).map(|()| true) };
        match is_sent {
            Ok(true) => {
                tokio::time::sleep(self.move_time).await;
                Outcome::Moved
            }
            Ok(false) => Outcome::NotSent,
            Err(error) => Outcome::Failed(format!("{}: {error}", self.requests.display())),
        }
    }
}
