//! Tracks whether a lease still holds, without asking the store.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// Tells whether a lease is valid, in doubt or ended. A lease in doubt becomes valid again if it is renewed.
///
/// The default guard is for a lease that lasts as long as its process.
#[derive(Clone, Default)]
pub struct LeaseGuard(Option<watch::Receiver<LeaseDeadline>>);

/// The time until which no other process can take the lease. It is kept on two clocks, because the monotonic
/// clock stops while the machine is suspended and the wall clock can be set back.
#[derive(Clone, Copy)]
pub(crate) struct LeaseDeadline(Instant, SystemTime);

impl LeaseDeadline {
    pub fn after(time: Duration) -> Self {
        Self(Instant::now() + time, SystemTime::now() + time)
    }

    fn holds(self) -> bool {
        Instant::now() < self.0 && SystemTime::now() < self.1
    }
}

/// Extends the deadline of its [`LeaseGuard`]s. Dropping the renewer tells them that the lease has ended.
pub(crate) struct LeaseRenewer(watch::Sender<LeaseDeadline>);

impl LeaseRenewer {
    pub fn new(deadline: LeaseDeadline) -> Self {
        Self(watch::Sender::new(deadline))
    }

    pub fn extend(&self, deadline: LeaseDeadline) {
        self.0.send_replace(deadline);
    }

    pub fn lease_guard(&self) -> LeaseGuard {
        LeaseGuard(Some(self.0.subscribe()))
    }
}

impl LeaseGuard {
    pub(crate) fn already_ended() -> Self {
        LeaseRenewer::new(LeaseDeadline::after(Duration::ZERO)).lease_guard()
    }

    /// Whether the lease is sure to hold at this moment.
    pub fn is_valid(&self) -> bool {
        self.0.as_ref().is_none_or(|deadline| deadline.has_changed().is_ok() && deadline.borrow().holds())
    }

    /// Returns once the lease is known to have ended.
    pub async fn ended(&self) {
        let Some(mut deadline) = self.0.clone() else { return std::future::pending().await };
        while deadline.changed().await.is_ok() {}
    }

    /// Polls `work` only while the lease is valid. If the lease ends first, this never returns.
    pub async fn run_while_valid<F: Future>(self, work: F) -> F::Output {
        let Some(mut renewals) = self.0.clone() else { return work.await };
        let mut work = pin!(work);
        loop {
            let polled = std::future::poll_fn(|context| {
                if self.is_valid() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
            });
            if let Some(output) = polled.await {
                return output;
            }
            if renewals.changed().await.is_err() {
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
    fn work_pauses_while_either_clock_has_passed_the_deadline() {
        let LeaseDeadline(monotonic, wall) = LeaseDeadline::after(LONG);
        for doubt in [LeaseDeadline(Instant::now(), wall), LeaseDeadline(monotonic, SystemTime::now())] {
            let renewer = LeaseRenewer::new(LeaseDeadline::after(LONG));
            let (go, work) = tokio::sync::oneshot::channel();
            let mut guarded = pin!(renewer.lease_guard().run_while_valid(work));
            assert_eq!(guarded.as_mut().now_or_never(), None);
            renewer.extend(doubt);
            go.send(7).unwrap();
            assert_eq!(guarded.as_mut().now_or_never(), None);
            renewer.extend(LeaseDeadline::after(LONG));
            assert_eq!(guarded.now_or_never(), Some(Ok(7)));
        }
    }

    #[test]
    fn no_work_starts_under_a_lease_that_is_over() {
        let lease_guard = LeaseRenewer::new(LeaseDeadline::after(LONG)).lease_guard();
        assert_eq!(lease_guard.ended().now_or_never(), Some(()));
        assert_eq!(lease_guard.run_while_valid(async {}).now_or_never(), None);
    }
}
