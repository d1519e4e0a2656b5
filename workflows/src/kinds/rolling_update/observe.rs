//! How a looping node replacement watches for nodes that are due, between its rounds.

use super::{InPlace, InPlaceMachine, ListingEvent, machine::LISTING};
use crate::{
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, Reconcile, Reconciler},
};

impl Reconcile<&InPlace> for InPlaceMachine {
    type Observed = ListingEvent;

    const PART: &'static str = LISTING;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, def: &InPlace, scope: Scope) -> Policy {
        Policy {
            is_looping: true,
            interval: def.every(scope).unwrap_or_default(),
            retry: Retry::NEVER,
            delay: Period::default(),
            lock: LockNeed::wanted_if(!self.reconciler.is_watching()),
            is_asking: false,
            is_background: false,
            is_done: false,
            fatal_error: None,
        }
    }

    fn query(&self, def: &InPlace, renderer: Renderer) -> EffectRequest {
        def.members.effect(renderer)
    }

    fn observe(&self, def: &InPlace, scope: Scope, outcome: &Outcome) -> Result<ListingEvent, String> {
        match self.conclude_listing(def, scope, outcome) {
            ListingEvent::Failed { error } => Err(error),
            event => Ok(event),
        }
    }

    fn is_news(&self, _: &InPlace, _: Scope, observed: &ListingEvent) -> bool {
        !matches!(observed, ListingEvent::Read { members, .. } if members.is_empty())
    }

    fn stored(event: LoopEvent<ListingEvent>) -> Event {
        Event::Listing(match event {
            LoopEvent::Started { .. } => ListingEvent::Started {},
            LoopEvent::Drifted => ListingEvent::Drifted {},
            LoopEvent::Observed(event) => event,
            LoopEvent::Failed(error) => ListingEvent::Resting { fault: Some(error) },
            LoopEvent::Dropped => ListingEvent::Dropped {},
        })
    }
}

impl InPlaceMachine {
    /// Passes a listing's event on to the loop. Listings in the middle of a round are not the loop's.
    pub(super) fn follow_loop(&mut self, event: &ListingEvent, stamp: Stamp) {
        let reconciler = &mut self.reconciler;
        match event {
            ListingEvent::Started {} if self.rollout.is_none() => {
                reconciler.on_started(!reconciler.is_watching())
            }
            ListingEvent::Started {} | ListingEvent::Reread { .. } => {}
            ListingEvent::Drifted {} => reconciler.on_drifted(),
            ListingEvent::Read { .. } => reconciler.on_observed(stamp, false),
            ListingEvent::Resting { fault: None } => reconciler.on_observed(stamp, true),
            ListingEvent::Resting { fault: Some(error) } => reconciler.on_failed(error, stamp),
            ListingEvent::Failed { .. } | ListingEvent::Dropped {} => reconciler.on_dropped(),
        }
    }
}
