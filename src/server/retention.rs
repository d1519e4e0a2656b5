//! What a server removes for as long as it runs: old runs under `--retain`, and copies of files that no run needs.

use std::time::Duration;

use rollbook_engine::Period;

use crate::{
    limits::{COPY_SWEEP, LONGEST_PRUNE_PAUSE, PRUNES_A_RETENTION, SHORTEST_PRUNE_PAUSE},
    operations::{Pruning, Service},
};

/// Never returns. A prune that fails is logged, and tried again after the next interval.
pub async fn prune_forever(service: &Service, retain: Option<Period>) -> ! {
    loop {
        let Some(retain) = retain else { std::future::pending().await };
        match service.prune(retain, false).await {
            Ok(pruning) if pruning.pruned.is_empty() && pruning.trimmed.is_empty() => {}
            Ok(Pruning { pruned, trimmed, kept, .. }) => {
                tracing::info!(runs = pruned.len(), trimmed = trimmed.len(), kept = kept.len(), "pruned")
            }
            Err(error) => tracing::warn!("cannot prune: {error}"),
        }
        let pause = Duration::from(retain) / PRUNES_A_RETENTION;
        tokio::time::sleep(pause.clamp(SHORTEST_PRUNE_PAUSE, LONGEST_PRUNE_PAUSE)).await;
    }
}

/// Never returns. A run that this server drives to its end loses its copy at once, so this is for the others.
pub async fn sweep_copies_forever(service: &Service) -> ! {
    loop {
        service.sweep_copies().await;
        tokio::time::sleep(COPY_SWEEP).await;
    }
}
