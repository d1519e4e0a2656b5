//! Tracks whether a lease still holds, without asking the store.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// Tells whether a lease is valid, in doubt or ended. A lease in doubt becomes valid again if it is renewed.
///
/// The default guard is for a lease that lasts as long as its process.
#[derive(Clone, Default)]
pub struct Tenure(Option<watch::Receiver<Proof>>);

/// The time until which no other process can take the lease. It is kept on two clocks, because the monotonic
/// clock stops while the machine is suspended and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(crate) struct Proof(Instant, SystemTime);

impl Proof {
    pub fn lasting(time: Duration) -> Proof {
        Proof(Instant::now() + time, SystemTime::now() + time)
    }

    fn holds(self) -> bool {
        Instant::now() < self.0 && SystemTime::now() < self.1
    }
}

/// Extends the deadline of its [`LeaseGuard`]s. Dropping the renewer tells them that the lease has ended.
pub(crate) struct Warrant(watch::Sender<Proof>);

impl Warrant {
    pub fn new(proof: Proof) -> Warrant {
        Warrant(watch::Sender::new(proof))
    }

    pub fn extend(&self, proof: Proof) {
        self.0.send_replace(proof);
    }

    pub fn tenure(&self) -> Tenure {
        Tenure(Some(self.0.subscribe()))
    }
}

impl Tenure {
    pub(crate) fn over() -> Tenure {
        Warrant::new(Proof::lasting(Duration::ZERO)).tenure()
    }

    /// Whether the lease is sure to hold at this moment.
    pub fn is_proven(&self) -> bool {
        self.0.as_ref().is_none_or(|proof| proof.has_changed().is_ok() && proof.borrow().holds())
    }

    /// Returns once the lease is known to have ended.
    pub async fn ended(&self) {
        let Some(mut proof) = self.0.clone() else { return std::future::pending().await };
        while proof.changed().await.is_ok() {}
    }

    /// Polls `work` only while the lease is valid. If the lease ends first, this never returns.
    pub async fn guard<F: Future>(self, work: F) -> F::Output {
        let Some(mut news) = self.0.clone() else { return work.await };
        let mut work = pin!(work);
        loop {
            let polled = std::future::poll_fn(|context| {
                if self.is_proven() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
            });
            if let Some(output) = polled.await {
                return output;
            }
            if news.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    #[test]
    fn work_stands_still_while_either_clock_has_passed_the_proof() {
        let Proof(steady, wall) = Proof::lasting(LONG);
        for doubt in [Proof(Instant::now(), wall), Proof(steady, SystemTime::now())] {
            let warrant = Warrant::new(Proof::lasting(LONG));
            let (go, work) = tokio::sync::oneshot::channel();
            let mut guarded = pin!(warrant.tenure().guard(work));
            assert_eq!(guarded.as_mut().now_or_never(), None);
            warrant.extend(doubt);
            go.send(7).unwrap();
            assert_eq!(guarded.as_mut().now_or_never(), None);
            warrant.extend(Proof::lasting(LONG));
            assert_eq!(guarded.now_or_never(), Some(Ok(7)));
        }
    }

    #[test]
    fn no_work_starts_under_a_lease_that_is_over() {
        let tenure = Warrant::new(Proof::lasting(LONG)).tenure();
        assert_eq!(tenure.ended().now_or_never(), Some(()));
        assert_eq!(tenure.guard(async {}).now_or_never(), None);
    }
}
