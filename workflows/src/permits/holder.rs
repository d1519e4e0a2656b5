//! The state machine of a holder: the part of a run that asks for permits, and keeps its records in the ledger.
//!
//! Its owner, such as a rollout, calls [`Permits::clearance`] before its own checks and [`Permits::grant`] after them.
//!
//! | The last answer | Next |
//! |---|---|
//! | none, or from before a restart, an operator's request or a refused commit | `Asking` |
//! | `Wait` | `Asking`, which is repeated without a record until the answer changes |
//! | `Ready` | the owner's own checks, and then the final `Asking` |
//! | `Granted` | the owner takes the members, in a commit that raises the versions. That uses the answer up |
//! | `Alone` | the owner takes any member, in a commit that checks that its version is absent |
//! | `Deadlock` | the owner fails |

use rollbook_engine::CheckedNote;

use super::{
    Answer, Change, ChangeState, FreezeScope, Holder, Need, Obstacle, OutElsewhere, Outage, Permit,
    PermitEvent, PermitRequest, PermitState, Verdict,
    ledger::{Waiter, holder_key, list_key, permit_key, queue_key, version_key},
};
use crate::{limits::FRESH_FOR, prelude::*};

/// The part of a holder's address at which its request is open. The name is stored.
pub const PERMITS_PART: &str = "permits";

/// The pause before a request that must wait is repeated.
const POLL_INTERVAL: Period = Period::millis(250);
const FREEZE_POLL_INTERVAL: Period = Period::seconds(1);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Permits {
    /// The holder's key and entry, while it is registered.
    registered: Option<(String, Holder)>,
    /// The permits that it holds, by its own ids for the members.
    held: BTreeMap<String, Permit>,
    is_closed: bool,
    /// The event that opened the request under way, and whether it is the final one.
    asking: Option<(Stamp, bool)>,
    last: Option<Answered>,
    /// The sequence number of the last answer that showed a change in the ledger.
    changed: u64,
    /// Whether the last answer had other runs or budgets that cover the members.
    has_company: bool,
    /// The members whose heirs were waiting for a release, by the last answer. It outlasts [`Self::forget_answer`].
    awaited: BTreeSet<String>,
    /// When the holder first asked for the members that it still waits for.
    since: Option<Time>,
    is_queued: bool,
    has_been_answered: bool,
    /// The sequence number of its last take that rested on a grant.
    last_grant: u64,
    /// The members that a person has let it take over.
    approved: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Answered {
    began: Stamp,
    ended: Stamp,
    /// The answer with which its present wait began.
    waiting_since: Stamp,
    answer: Answer,
}

/// What a holder's owner wants now.
#[derive(Default)]
pub struct Want {
    pub need: Need,
    /// The members' ids in their scope.
    pub members: Vec<String>,
    /// The owner's own limit in words, if that has no room beside the members that others have out.
    pub lacks_room: Option<String>,
    /// For a rollback, when the run last changed the member.
    pub changed: Option<Time>,
    /// True if it only restores what was there, which goes on in a freeze.
    pub is_repair: bool,
    /// True if the owner can have the holds released that an ended run has left on a member.
    pub can_inherit: bool,
}

/// How far a holder is towards what its owner wants.
pub enum Progress<T> {
    /// This decision must be recorded first.
    Needs(Box<Decision>),
    /// A request is under way.
    Pending,
    /// The wait would never end.
    Refused,
    Done(T),
}

fn here(decision: Decision) -> Decision {
    decision.under(Segment::Part(PERMITS_PART.into()))
}

fn write(notes: &mut Notes, key: String, value: Option<&impl Serialize>) {
    notes.push(Note { key, text: value.and_then(|value| serde_json::to_string(value).ok()) });
}

impl Permits {
    /// Applies one of its own events. `list` gives the stored form of the owner's list.
    pub fn apply(
        &mut self,
        event: &PermitEvent,
        stamp: Stamp,
        notes: &mut Notes,
        list: impl FnOnce() -> String,
    ) {
        match event {
            PermitEvent::Registered { name, record: entry } => {
                if let Some((_, earlier)) = self.registered.replace((name.clone(), (**entry).clone())) {
                    notes.push(Note { key: list_key(&earlier.list), text: None });
                }
                notes.push(Note { key: list_key(&entry.list), text: Some(list()) });
                write(notes, holder_key(name), Some(entry));
                self.is_closed = false;
                self.last = None;
            }
            PermitEvent::Asking { is_final } => {
                self.asking = Some((stamp, *is_final));
                self.since.get_or_insert(stamp.time);
            }
            PermitEvent::Answered(answer) => self.on_answered(answer, stamp, notes),
            PermitEvent::Dropped {} => {
                self.asking = None;
                self.set_place(None, notes);
                match &mut self.last {
                    Some(Answered { answer: Answer { verdict, .. }, .. }) if is_clear(verdict) => {
                        if *verdict != Verdict::Alone {
                            *verdict = Verdict::Ready;
                        }
                    }
                    _ => self.last = None,
                }
                self.unregister_if_done(notes);
            }
            PermitEvent::Approved { members, .. } => {
                self.approved.extend(members.iter().cloned());
                self.forget_answer();
            }
            PermitEvent::Taken { .. } => _ = self.on_taken(stamp, notes),
            PermitEvent::Closed {} => {
                self.is_closed = true;
                self.last = None;
                self.since = None;
                // It polls no more, so it would never learn that they have recovered.
                self.revise(notes, |holder| holder.down.clear());
                self.unregister_if_done(notes);
            }
            PermitEvent::Returned { members } => {
                members.iter().for_each(|id| self.set(id, id, None, stamp, notes))
            }
            PermitEvent::Left {} => {
                for (member, permit) in self.held.clone() {
                    self.set(&member, &permit.id, Some(PermitState::Left), stamp, notes);
                }
            }
        }
    }

    fn on_answered(&mut self, answer: &Answer, stamp: Stamp, notes: &mut Notes) {
        let began = self.asking.take().map_or(stamp, |(began, _)| began);
        self.has_been_answered = true;
        self.awaited.clone_from(&answer.seen.awaited);
        let earlier = self.last.take();
        // That the last of the others has gone is a change too: it has given back members that were not polled.
        // One that came and went between two answers has left only a new version.
        let had_company = std::mem::replace(&mut self.has_company, answer.verdict != Verdict::Alone);
        let is_news = earlier.as_ref().map_or(self.has_company, |it| it.answer.seen != answer.seen);
        if is_news || had_company && !self.has_company {
            self.changed = stamp.seq;
        }
        let has_place =
            answer.need != Need::Look && !matches!(answer.verdict, Verdict::Alone | Verdict::Deadlock(_));
        self.set_place(has_place.then_some(&answer.waiter), notes);
        let reason = |answer: &Answer| answer.obstacle().map(|it| it.reason.clone());
        let same_wait = earlier.filter(|it| reason(&it.answer) == reason(answer));
        let waiting_since = same_wait.map_or(stamp, |it| it.waiting_since);
        self.last = Some(Answered { began, ended: stamp, waiting_since, answer: answer.clone() });
        self.unregister_if_done(notes);
    }

    fn set_place(&mut self, place: Option<&Waiter>, notes: &mut Notes) {
        let was_queued = std::mem::replace(&mut self.is_queued, place.is_some());
        if let Some((key, _)) = self.registered.as_ref().filter(|_| was_queued || place.is_some()) {
            write(notes, queue_key(key), place);
        }
    }

    /// Uses up the answer on which the owner has taken members. Returns the runs whose holds it inherits.
    pub fn on_taken(&mut self, stamp: Stamp, notes: &mut Notes) -> Vec<(String, String)> {
        self.since = None;
        self.set_place(None, notes);
        if let Some(Answered { answer: Answer { verdict: Verdict::Alone, seen, .. }, .. }) = &mut self.last {
            seen.version = 0;
            return Vec::new();
        }
        self.last_grant = stamp.seq;
        let Some(Answer { verdict, waiter, .. }) = self.last.take().map(|it| it.answer) else {
            return Vec::new();
        };
        self.approved.retain(|id| !waiter.members.contains(id));
        if let Verdict::Granted { inherited, .. } = verdict { inherited } else { Vec::new() }
    }

    /// Records what keeps a member out, or with `None` gives its permit back. `id` is its id in its scope.
    pub fn set(
        &mut self,
        member: &str,
        id: &str,
        state: Option<PermitState>,
        stamp: Stamp,
        notes: &mut Notes,
    ) {
        let (Some((key, _)), earlier) = (&self.registered, self.held.get(member)) else { return };
        if earlier.map(|permit| &permit.state) == state.as_ref() {
            return;
        }
        let since = earlier.map_or(stamp.time, |permit| permit.since);
        let permit = state.map(|state| Permit { id: id.to_owned(), since, state, outage: Outage::Possible });
        write(notes, permit_key(key, member), permit.as_ref());
        match permit {
            Some(permit) => self.held.insert(member.to_owned(), permit),
            None => self.held.remove(member),
        };
        self.unregister_if_done(notes);
    }

    /// Records whether a member whose permit it holds is really out of service.
    pub fn set_outage(&mut self, member: &str, outage: Outage, notes: &mut Notes) {
        if let Some(((key, _), permit)) = self.registered.as_ref().zip(self.held.get_mut(member))
            && std::mem::replace(&mut permit.outage, outage) != outage
        {
            write(notes, permit_key(key, member), Some(permit));
        }
    }

    /// Records that the holder has changed a member.
    pub fn note_change(&self, id: &str, state: ChangeState, stamp: Stamp, notes: &mut Notes) {
        let Some((_, Holder { run, fleet, scope, .. })) = &self.registered else { return };
        let key = Change::prefix(scope, id) + fleet.as_deref().unwrap_or_default();
        write(notes, key, Some(&Change { run: run.clone(), state, time: stamp.time }));
    }

    /// Edits the holder's entry in the ledger.
    pub fn revise(&mut self, notes: &mut Notes, edit: impl FnOnce(&mut Holder)) {
        let Some((key, holder)) = &mut self.registered else { return };
        let earlier = holder.clone();
        edit(holder);
        if *holder != earlier {
            write(notes, holder_key(key), Some(holder));
        }
    }

    fn unregister_if_done(&mut self, notes: &mut Notes) {
        if self.is_closed && self.held.is_empty() && self.asking.is_none() {
            let Some((key, holder)) = self.registered.take() else { return };
            let keys = [holder_key(&key), version_key(&key), queue_key(&key), list_key(&holder.list)];
            notes.extend(keys.map(|key| Note { key, text: None }));
            self.is_queued = false;
            self.last = None;
        }
    }

    /// Has the holder ask again, and not count as waiting meanwhile.
    pub fn forget_answer(&mut self) {
        self.last = None;
    }

    pub fn held(&self) -> &BTreeMap<String, Permit> {
        &self.held
    }

    pub fn awaited(&self) -> &BTreeSet<String> {
        &self.awaited
    }

    pub fn is_registered(&self) -> bool {
        self.registered.is_some()
    }

    /// True if it is registered, and may take further members.
    pub fn is_open(&self) -> bool {
        self.is_registered() && !self.is_closed
    }

    /// True if it has taken its last member, unless it registers again.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_asking(&self) -> bool {
        self.asking.is_some()
    }

    /// True if a request that is not the final one has been open since before this event.
    pub fn is_asking_since(&self, seq: u64) -> bool {
        self.asking.is_some_and(|(began, is_final)| !is_final && began.seq < seq)
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.last.as_ref().map(|last| &last.answer)
    }

    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.answer()?.obstacle()
    }

    /// How another holder has this member out, as far as the last answer says.
    pub fn out_elsewhere(&self, id: &str) -> Option<OutElsewhere> {
        self.answer()?.seen.out.get(id).copied()
    }

    /// The sequence number of the last answer that showed a change. The owner's own checks must be later.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// The last answer, if the run has not been restarted, signalled or refused a commit since it asked.
    fn current(&self, run: &RunFacts) -> Option<&Answered> {
        self.last.as_ref().filter(|last| last.began.seq > run.epoch.max(run.outdated))
    }

    /// True if the last answer is current, and was asked for after this event.
    pub fn has_read_since(&self, seq: u64, run: &RunFacts) -> bool {
        self.current(run).is_some_and(|last| last.began.seq > seq)
    }

    fn fresh_grant(&self, run: &RunFacts) -> Option<(&Answered, &[CheckedNote])> {
        let last = self.current(run).filter(|last| run.now < last.ended.time + FRESH_FOR)?;
        if let Verdict::Granted { versions, .. } = &last.answer.verdict {
            Some((last, versions))
        } else {
            None
        }
    }

    /// The event that asked for a grant which can still be used. The owner's own checks are judged as of then.
    pub fn grant_asked(&self, run: &RunFacts) -> Option<Stamp> {
        self.fresh_grant(run).map(|(last, _)| last.began)
    }

    /// Enters the holder in the ledger, or gives it a new list.
    pub fn register(&self, entry: Holder, scope: Scope) -> Decision {
        let list = format!("{}-{}", scope.run.uid, scope.run.head + 1);
        let name = self.registered.as_ref().map_or(list.clone(), |(key, _)| key.clone());
        let (run, under) = (scope.run.id.to_owned(), scope.run.under.map(str::to_owned));
        let record = Holder { run, under, list, ..entry }.into();
        here(Decision::record(PermitEvent::Registered { name, record }))
    }

    /// Opens a request.
    pub fn ask(&self, need: Need, is_final: bool, scope: Scope) -> Decision {
        let presence = match self.obstacle() {
            Some(obstacle) if obstacle.needs_person => Presence::Background,
            None if need == Need::GoOn => Presence::Urgent,
            None => scope.presence_of_wait(),
            Some(_) => Presence::Patient,
        };
        here(Decision::open(PermitEvent::Asking { is_final }, Intent::Effect, presence))
    }

    /// Asks until the ledger has nothing against what the owner wants. The owner's own checks come next. A request
    /// from before a restart or a person's answer is dropped, and made again.
    pub fn clearance(&self, want: &Want, scope: Scope) -> Progress<()> {
        let needs = |decision: Decision| Progress::Needs(decision.into());
        let Some((began, _)) = self.asking else {
            return match self.current(scope.run).map(|last| &last.answer.verdict) {
                Some(Verdict::Deadlock(_)) => Progress::Refused,
                Some(verdict) if is_clear(verdict) && want.lacks_room.is_none() => Progress::Done(()),
                _ => needs(self.ask(want.need, false, scope)),
            };
        };
        // A wait for a person is over once that person has acted, whatever the request would find next.
        if began.seq < scope.run.epoch {
            self.drop_request().map_or(Progress::Pending, needs)
        } else {
            Progress::Pending
        }
    }

    /// Asks for the grant, once the owner's own checks have passed. The take must check the notes that this gives.
    pub fn grant(&self, want: &Want, scope: Scope) -> Progress<Vec<CheckedNote>> {
        if let Some((key, _)) = &self.registered
            && let Some(Answer { verdict: Verdict::Alone, seen, .. }) =
                self.current(scope.run).map(|it| &it.answer)
            && want.changed.is_none()
        {
            return Progress::Done(vec![CheckedNote {
                key: version_key(key),
                version: seen.version,
                text: None,
            }]);
        }
        match self.fresh_grant(scope.run) {
            Some((last, versions))
                if (last.answer.need, &last.answer.waiter.members) == (want.need, &want.members) =>
            {
                Progress::Done(versions.to_vec())
            }
            _ => Progress::Needs(self.ask(want.need, true, scope).into()),
        }
    }

    /// The next decision towards having these members' permits, for an owner that has no checks of its own.
    pub fn take(&self, want: &Want, members: Vec<String>, scope: Scope) -> Option<Decision> {
        let progress = match self.clearance(want, scope) {
            Progress::Done(()) => self.grant(want, scope),
            Progress::Needs(decision) => Progress::Needs(decision),
            Progress::Pending | Progress::Refused => return None,
        };
        match progress {
            Progress::Done(versions) => {
                Some(here(Decision::record(PermitEvent::Taken { members }).checking(versions)))
            }
            Progress::Needs(decision) => Some(*decision),
            Progress::Pending | Progress::Refused => None,
        }
    }

    /// Stops asking and leaves the queue, unless it has done so.
    pub fn drop_request(&self) -> Option<Decision> {
        let event = PermitEvent::Dropped {};
        if self.asking.is_some() {
            return Some(here(Decision::abandon(event)));
        }
        (self.is_queued || self.obstacle().is_some() || self.deadlock().is_some())
            .then(|| here(Decision::record(event)))
    }

    /// Ends the holder's turn to take members, unless that has ended.
    pub fn close(&self) -> Option<Decision> {
        self.drop_request().or_else(|| self.is_open().then(|| here(Decision::record(PermitEvent::Closed {}))))
    }

    /// Lets other runs inherit the permits that the holder keeps, unless they may already.
    pub fn leave(&self) -> Option<Decision> {
        let is_kept = self.held.values().any(|permit| permit.state != PermitState::Left);
        is_kept.then(|| here(Decision::record(PermitEvent::Left {})))
    }

    /// Why the last request would wait for ever, if it would.
    pub fn deadlock(&self) -> Option<&str> {
        if let Verdict::Deadlock(cause) = &self.answer()?.verdict { Some(cause) } else { None }
    }

    pub fn status_flags(&self) -> StatusFlags {
        let (obstacle, is_refused) = (self.obstacle(), self.deadlock().is_some());
        StatusFlags {
            busy: self.asking.is_some(),
            waiting: is_refused || obstacle.is_some_and(|it| it.needs_person),
            queued: obstacle.is_some(),
            failing: is_refused,
            rejected: is_refused,
            ..StatusFlags::default()
        }
    }

    fn request(&self, want: Want, scope: Scope) -> Option<PermitRequest> {
        let ((key, holder), run) = (self.registered.clone()?, scope.run);
        let mut within = scope.kept_while_waiting();
        within.extend(scope.fleet.map(str::to_owned));

        let is_rollback = want.changed.is_some();
        let refusal = self.answer().filter(|answer| answer.obstacle().is_some_and(|it| it.recheck.is_some()));
        Some(PermitRequest {
            need: want.need,
            seen: self.answer().map(|answer| answer.seen.clone()),
            is_first: !self.has_been_answered,
            is_final: self.asking?.1,
            lacks_room: want.lacks_room,
            refused: refusal.map(|answer| answer.waiter.down.clone()),
            can_inherit: want.can_inherit,
            polls_all: self.last_grant <= run.epoch,
            freezes: FreezeScope { fleet: holder.fleet.clone(), broken: run.freeze_broken },
            ignores_freeze: want.need != Need::Take
                || is_rollback
                || want.is_repair
                || scope.member.is_some(),
            changed: want.changed,
            is_approved: want.members.iter().all(|id| self.approved.contains(id)),

            waiter: Waiter {
                since: self.since?,
                is_rollback,
                members: want.members,
                within,
                ..Waiter::default()
            },
            planned: None,
            key,
            holder,
        })
    }

    /// Gives the request that is open, or says what its answer means.
    pub fn consult(&self, want: impl FnOnce() -> Want, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        let answer = match query {
            WorkQuery::Lookup => return None,
            WorkQuery::Effect(..) => {
                return Some(WorkReply::Effect(EffectRequest::Permits(self.request(want(), scope)?.into())));
            }
            WorkQuery::Conclusion(Ending::Outcome(Outcome::Answered(answer))) => answer,
            WorkQuery::Conclusion(_) => return Some(WorkReply::Conclusion(Conclusion::Again(POLL_INTERVAL))),
        };
        let is_known = !self.asking?.1 && self.answer().is_some_and(|last| last.is_same_wait(answer));
        Some(WorkReply::Conclusion(match answer.obstacle().filter(|_| is_known) {
            Some(obstacle) if obstacle.freeze.is_some() => Conclusion::Again(FREEZE_POLL_INTERVAL),
            Some(obstacle) => Conclusion::Again(obstacle.recheck.unwrap_or(POLL_INTERVAL)),
            None => Conclusion::Event(PermitEvent::Answered(answer.clone()).into()),
        }))
    }

    /// Adds the holder's wait to a report. `member` is the owner's id for the member that it asks for.
    pub fn report(&self, member: Option<&str>, report: &mut Report) {
        let Some(Answered { waiting_since: since, answer, .. }) = &self.last else { return };
        let first = report.questions.len();
        match &answer.verdict {
            Verdict::Deadlock(cause) => {
                let retry = self.drop_request().map(|decision| (Verb::Retry, decision));
                if let Some(question) = report.ask(*since, cause.clone(), retry) {
                    question.is_failure = true;
                }
            }
            Verdict::Wait(obstacle) if obstacle.is_question => {
                let (question, members) = (obstacle.explain(), answer.waiter.members.clone());
                let event =
                    PermitEvent::Approved { wait: wait_id(*since), question: question.clone(), members };
                // A member with a hold stays out if it is skipped, and may then leave no room for the others.
                let skip = member
                    .filter(|_| obstacle.fixes.is_empty())
                    .map(|member| report.member_command("skip", member));
                if let Some(question) =
                    report.ask(*since, question, [(Verb::Approve, here(Decision::record(event)))])
                {
                    question.wait.alternatives.extend(skip.into_iter().chain(obstacle.fixes.clone()));
                }
            }
            Verdict::Wait(Obstacle { freeze: Some(freeze), .. }) => report.frozen(*since, freeze),
            Verdict::Wait(obstacle) => {
                let own =
                    report.run_commands(&[if obstacle.needs_person { "resume" } else { "wait" }, "cancel"]);
                let mut reason = obstacle.explain();
                if obstacle.is_work_by_hand() {
                    reason += ". Release that permit only once the work is done: `rollbook members --out` shows what the work is";
                }
                report.add_wait(*since, reason, obstacle.fixes.iter().cloned().chain(own).collect());
            }
            Verdict::Alone | Verdict::Ready | Verdict::Granted { .. } => {}
        }
        for question in &mut report.questions[first..] {
            question.wait.member = member.map(str::to_owned).or(question.wait.member.take());
        }
    }
}

/// True if the ledger had nothing against the request.
fn is_clear(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Alone | Verdict::Ready | Verdict::Granted { .. })
}
