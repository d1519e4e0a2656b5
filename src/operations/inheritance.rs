//! Releases the holds that one run has inherited from another.

use rollbook_engine::{Standing, runtime};
use rollbook_providers::HostExecutor;
use rollbook_workflows::run::SignalTarget;

use crate::prelude::*;

/// Has an ended run release its holds on a member, with its own folder and secrets. Returns why any is still in force.
///
/// This drives that run unless another process does. So it must not be dropped, which would leave the run leased.
pub async fn release_holds(
    executor: Arc<HostExecutor>,
    store: Arc<dyn Store>,
    run: RunId,
    member: String,
    heir: String,
) -> Result<Option<String>, runtime::Error> {
    let reader = match Reader::<Run>::load(store.clone(), &run).await {
        // A run is only pruned once it has no holds.
        Err(runtime::Error::Store(StoreError::Pruned(_))) => return Ok(None),
        reader => reader?,
    };
    let target = SignalTarget { member: Some(member.clone()), all: true, ..SignalTarget::default() };
    let by =
        Actor::new(heir.clone(), Some(format!("run {heir} has taken {member} over, and found it healthy")));
    match runtime::signal(reader, Signal::Release { target, forget: false }, by, false).await {
        // The holds are gone, or are being released already.
        Ok(_) | Err(runtime::Error::Refused(_)) => {}
        Err(error) => return Err(error),
    }
    let reader = loop {
        match Session::<Run>::acquire(store.clone(), &run).await {
            Ok(session) => {
                let conduct = Conduct::default();
                let leave = conduct.leave.clone();
                let observe = |core: &Core<Run>, _: &[_]| {
                    _ = core.state().has_moved_on(&member).then(|| leave.cancel())
                };
                break runtime::drive(session, executor, conduct, observe).await?;
            }
            Err(runtime::Error::Store(StoreError::Driven { .. })) => {}
            Err(error) => return Err(error),
        }
        let reader = Reader::<Run>::load(store.clone(), &run).await?;
        let is_at_rest = reader.core().standing() != Standing::Working && reader.core().open().is_empty();
        // A rollback of that run would wait for the heir's permit, so the heir must not wait for its end.
        if is_at_rest || reader.core().state().has_moved_on(&member) {
            break reader;
        }
        store.wait(Until::RunMoves { run: run.clone(), head: reader.core().head(), driven: true }).await?;
    };
    let status = Run::status(reader.core(), None, true, Utc::now());
    let hold = status.holds.into_iter().find(|hold| hold.member.as_ref() == Some(&member));
    Ok(hold.map(|hold| {
        hold.error.or(status.summary.waits_for).unwrap_or(format!("step {} still holds it", hold.step))
    }))
}
