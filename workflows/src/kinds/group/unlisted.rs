//! A listing that has none of a group's known instances.
//!
//! They may all have ended. But the listing may also be broken, or be that of another environment whose group has
//! the same name. Acting on it would then double the group or mix two records, so a person is asked.

use super::{Group, GroupEvent, GroupMachine, GroupRecord, Instance, Next};
use crate::{prelude::*, reconcile::at_observation, run::wait_id};

/// The live instances of the record, if the listing has nothing in common with it. Otherwise the result is empty.
pub fn all_missing(def: &Group, record: &GroupRecord, listed: &[Member]) -> Vec<String> {
    // Processes are listed from rollbook's own records, and all end when the host restarts.
    if def.provider.capabilities().ends_with_host || record.recognizes(def, listed) {
        return Vec::new();
    }
    record.instances.iter().filter(|(_, it)| it.is_live()).map(|(id, _)| id.clone()).collect()
}

impl GroupMachine {
    pub(super) fn await_listing(&self, def: &Group, ids: Vec<String>, now: Time) -> Next {
        let earlier = self.unlisted.as_ref().filter(|(_, earlier)| *earlier == ids);
        let is_settled = earlier.is_some_and(|(since, _)| now >= since.time + def.provider.settle);
        Next::Unlisted { ids, is_settled }
    }

    pub(super) fn is_asking(&self) -> bool {
        self.reconciler.is_settled() && matches!(self.rest(), Some(Next::Unlisted { is_settled: true, .. }))
    }

    /// True if the query brings such a listing in the middle of a round, where it would pass for proof that a
    /// create has made nothing, or that a destroy has worked.
    pub(super) fn distrusts(&self, def: &Group, query: WorkQuery) -> bool {
        let WorkQuery::Conclusion(Ending::Outcome(Outcome::Listed(listed))) = query else { return false };
        let serves = |id: &String| self.record.instances.get(id).is_some_and(Instance::is_serving);

        all_missing(def, &self.record, listed).iter().any(serves)
    }

    pub(super) fn report_unlisted(&self, def: &Group, report: &mut Report) {
        let Some((since, ids)) = &self.unlisted else { return };
        let (name, some) = (&def.name, some_of(ids.iter()));
        let reason = format!("the provider lists none of the instances that group {name} had ({some})");
        if !self.is_asking() {
            return report.tell(*since, format!("{reason}; waiting in case the listing is only out of date"));
        }
        let reason = format!(
            "{reason}. If the listing is broken, fix it. If this is another environment, give its group \
             another name. If they are really gone, approve"
        );
        let event = GroupEvent::Confirmed { wait: wait_id(*since), gone: ids.clone() };
        let answer =
            if self.reconciler.is_observing() { Decision::abandon(event) } else { Decision::record(event) };
        if let Some(question) = report.ask(*since, reason, [(Verb::Approve, at_observation(answer))]) {
            question.approves("these count as gone", ids.clone());
        }
    }
}
