//! Waves: a rollout stops after so many members, and lets them serve for a while under the eyes of its guards.
//!
//! | [`Phase`] | Lasts until | Then |
//! |---|---|---|
//! | `Taking` | the wave's members have had their turns | |
//! | `Unsilencing` | the silences in `around` have ended, which would hide alerts from the guards | |
//! | `Warming` | the guards judge the member that came back last | |
//! | `Ready` | | `Baking` is recorded |
//! | `Baking` | `bake` has been counted | |
//! | `Confirming` | every guard is good, by a poll that began after that | `Passed`, and with `approve_after_wave` a question |
//!
//! With guards, a bake only counts the time in which this process polled them and they had data. Good polls are not
//! recorded, so the time is counted in slices, and a crash loses at most the slice under way.

use chrono::TimeDelta;

use super::{Rollout, RolloutSpec, Strategy, WaveEvent, member::MemberState};
use crate::{
    guards::{
        ComparedPeriods, FEWEST_TO_COMPARE, Guard, GuardEvent, Guards, Subject, SubjectStage, THIRDS, Watch,
    },
    permits::Outage,
    prelude::*,
};

/// The part of a rollout's address at which its waves' timer is open. The name is stored.
pub const BAKE_PART: &str = "bake";

/// A bake is counted in slices of about this length, and a long one in this many.
const SLICE: Period = Period::seconds(60);
const MOST_SLICES: u64 = 30;

/// How far a rollout is through its waves. A group hands this from each round to the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Waves {
    pub guards: Guards,
    /// How many members earlier rounds have updated.
    earlier: usize,
    /// The instances that they have put in service, and when.
    earlier_updated: BTreeMap<String, Time>,
    /// How many members had been updated when the last wave passed, and the number of that event.
    passed: (usize, u64),
    /// True once the rest of the members are left to a group's next round, which goes on with the same wave.
    pub(super) is_cut_short: bool,
    /// When the first member of this wave was taken.
    began: Option<Time>,
    /// When a member's update last ended, well or not, unless the wave has passed since.
    last_return: Option<Time>,
    /// The number of the last event that brought the wave nearer to its end.
    last_progress: u64,
    bake: Option<Bake>,
    /// The open timer: the event that started it, and when it ends.
    timer: Option<(Stamp, Time)>,
    pub(super) approval: Approval,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Bake {
    since: Time,
    counted: Period,
    /// What it had counted when a guard last went without data.
    counted_by_last_gap: Period,
}

/// The approval that lets the next wave start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Approval {
    #[default]
    NotNeeded,
    Due,
    Asked(Stamp),
    Rejected(Stamp),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Taking,
    Unsilencing,
    Warming(Time),
    Ready,
    Baking(Period),
    Confirming,
}

pub(super) fn at_bake(decision: Decision) -> Decision {
    decision.under(Segment::Part(BAKE_PART.into()))
}

impl Waves {
    pub fn new(guards: &[Guard]) -> Self {
        Self { guards: Guards::new(guards), ..Self::default() }
    }

    /// Forgets what has stopped the rollout, and the bake that it was in.
    pub fn reopen(&mut self) {
        self.guards.reopen();
        self.bake = None;
        if self.approval != Approval::NotNeeded {
            self.approval = Approval::Due;
        }
    }

    pub(super) fn on_member_started(&mut self, stamp: Stamp) {
        self.began.get_or_insert(stamp.time);
    }

    pub(super) fn on_member_updated(&mut self, stamp: Stamp) {
        (self.last_return, self.last_progress, self.bake) = (Some(stamp.time), stamp.seq, None);
    }

    /// Notes that the guards may see something else from now on, as when a silence has ended.
    pub(super) fn on_hold_changed(&mut self, stamp: Stamp) {
        self.last_progress = stamp.seq;
    }

    pub(super) fn apply_guard(
        &mut self,
        guards: &[Guard],
        at: &[Segment],
        event: &GuardEvent,
        stamp: Stamp,
    ) -> Applied {
        // A bake in which a guard has tripped has shown nothing good.
        if matches!(event, GuardEvent::Retried { .. }) && self.guards.status_flags().failing {
            self.bake = None;
        }
        self.guards.apply(guards, at, event, stamp)
    }

    pub(super) fn status_flags(&self, has_more_members: bool) -> StatusFlags {
        let is_rejected = matches!(self.approval, Approval::Rejected(_));
        let waiting = is_rejected || has_more_members && matches!(self.approval, Approval::Asked(_));
        let own = StatusFlags {
            busy: self.timer.is_some(),
            waiting,
            failing: is_rejected,
            rejected: is_rejected,
            ..StatusFlags::default()
        };
        own | self.guards.status_flags()
    }

    /// True if every member that was updated has baked, and nothing has stopped the rollout.
    pub fn are_settled(&self) -> bool {
        self.last_return.is_none() && !self.status_flags(false).failing
    }

    /// Ends the timer and the polls.
    pub(super) fn stop(&self, guards: &[Guard]) -> Option<Decision> {
        self.stop_timer(self.counted()).or_else(|| self.guards.stop(guards))
    }

    fn counted(&self) -> Period {
        self.bake.map(|bake| bake.counted).unwrap_or_default()
    }

    fn stop_timer(&self, total: Period) -> Option<Decision> {
        self.timer.map(|_| at_bake(Decision::abandon(WaveEvent::Counted { total })))
    }

    /// What the bake has counted if its timer ends at this time.
    fn counted_at(&self, end: Time, spec: RolloutSpec, run: &RunFacts) -> Period {
        let is_watched = |since: Stamp| spec.def.guards.is_empty() || since.seq > run.attached.seq;
        let timer = self.timer.filter(|(since, _)| is_watched(*since) && self.bake.is_some());
        let slice =
            timer.map(|(since, until)| Period::between(since.time, end.min(until))).unwrap_or_default();
        Period::millis(self.counted().as_millis().saturating_add(slice.as_millis()))
    }
}

impl Rollout {
    /// True if waves, bakes and guards apply now. They never hold up a rollback.
    pub(super) fn has_waves(&self, spec: RolloutSpec) -> bool {
        spec.is_release && spec.def.has_waves() && !self.is_undoing()
    }

    /// Takes no further member, and leaves the wave under way for a group's next round to finish.
    pub fn cut_short(&mut self) {
        self.queue.take_no_more();
        self.waves.is_cut_short = true;
    }

    /// Begins with a wave of instances that an earlier run has updated, and did not see through their bake.
    pub fn take_over_bake(&mut self, stamp: Stamp) {
        self.waves.earlier_updated =
            self.queue.iter().map(|member| (member.id().to_owned(), stamp.time)).collect();
        self.waves.on_member_updated(stamp);
    }

    /// The state for a group's next round to go on from.
    pub fn waves_for_next_round(&self) -> Waves {
        let mut waves = Waves { earlier: self.updated(), is_cut_short: false, ..self.waves.clone() };
        let updated = self.queue.iter().filter(|member| member.state == State::Succeeded);
        waves
            .earlier_updated
            .extend(updated.filter_map(|member| Some((member.created()?.id.clone(), member.since.time))));
        waves
    }

    /// How many members have been updated. One that failed shows nothing about the release, so it fills no wave.
    fn updated(&self) -> usize {
        self.waves.earlier + self.queue.counts.succeeded
    }

    /// The running total at the end of each wave. The last is all the members that the rollout has updated or will.
    pub(super) fn wave_totals(&self, spec: RolloutSpec) -> Vec<usize> {
        let all = self.updated() + self.queue.counts.running + self.queue.waiting().len();
        spec.def.budget.wave_totals(self.size.saturating_sub(self.left_out), all)
    }

    /// The number of the wave under way, from 1, and how many waves there are.
    pub(super) fn wave_number(&self, spec: RolloutSpec) -> (usize, usize) {
        let totals = self.wave_totals(spec);
        let passed = totals.iter().filter(|total| **total <= self.waves.passed.0).count();
        ((passed + 1).min(totals.len()), totals.len())
    }

    /// How many more members this wave may take.
    fn room_in_wave(&self, spec: RolloutSpec) -> usize {
        let (counts, passed) = (&self.queue.counts, self.waves.passed.0);

        let total = self.wave_totals(spec).into_iter().find(|total| *total > passed).unwrap_or(usize::MAX);
        total.saturating_sub(self.updated() + counts.running).min(self.queue.waiting().len())
    }

    fn phase(&self, spec: RolloutSpec, now: Time) -> Phase {
        let counts = &self.queue.counts;
        if counts.running + counts.resumable + self.room_in_wave(spec) > 0
            || self.queue.status_flags().failing
            || self.waves.is_cut_short
        {
            return Phase::Taking;
        }
        let Some(last_return) = self.waves.last_return else { return Phase::Confirming };
        let warm = last_return + Guard::longest_warm_up(&spec.def.guards);
        let is_watched = spec.def.watches_waves() || spec.def.budget.approve_after_wave;
        match (self.waves.bake, spec.def.budget.bake) {
            (None, _) if is_watched && self.around.has_lease(&spec.def.around) => Phase::Unsilencing,
            (None, _) if now < warm => Phase::Warming(warm),
            (None, Some(_)) => Phase::Ready,
            (Some(bake), Some(length)) if bake.counted < length => Phase::Baking(length),
            _ => Phase::Confirming,
        }
    }

    /// True if the wave's members are to serve now, and a silence would hide their alerts.
    pub(super) fn must_unsilence(&self, spec: RolloutSpec, now: Time) -> bool {
        self.has_waves(spec) && self.phase(spec, now) == Phase::Unsilencing
    }

    /// How many members are not yet updated, if those are too few to compare a wave with.
    pub(super) fn too_few_to_compare(&self, spec: RolloutSpec) -> Option<usize> {
        let rest = self.queue.waiting().len() - self.room_in_wave(spec) + self.queue.counts.kept;
        (rest < FEWEST_TO_COMPARE).then_some(rest)
    }

    fn watch<'a>(&self, spec: RolloutSpec<'a>, run: &RunFacts) -> Watch<'a> {
        let (waves, phase) = (&self.waves, self.phase(spec, run.now));
        let comparison = || {
            let (bake, length, began) = (waves.bake?, spec.def.budget.bake?, waves.began?);
            let third = u128::from(bake.counted.as_millis()) * u128::from(THIRDS)
                / u128::from(length.as_millis().max(1));
            let earlier = began.checked_sub_signed(TimeDelta::from_std(length.into()).ok()?)?;
            let [earlier, began, since] = [earlier, began, bake.since].map(|time| time + run.clock_offset);
            let periods = ComparedPeriods { before: (earlier, began), during: (since, run.wall_clock()) };
            (phase != Phase::Taking && self.too_few_to_compare(spec).is_none())
                .then_some(((third as u32).min(THIRDS), periods))
        };
        Watch {
            guards: &spec.def.guards,
            has_begun: self.has_begun || waves.earlier > 0,
            fresh_after: run.epoch.max(if phase == Phase::Confirming { waves.last_progress } else { 0 }),
            comparison: comparison(),
        }
    }

    fn subjects(&self) -> Vec<Subject<'_>> {
        self.queue.iter().filter_map(|member| member.as_subject(&self.waves)).collect()
    }

    /// True if the guards have nothing against a member that has waited for a person. One that may be out of service
    /// goes on whatever they say.
    pub(super) fn guards_let_go_on(&self, spec: RolloutSpec, scope: Scope, member: &MemberState) -> bool {
        !self.has_waves(spec)
            || member.outage(spec) != Outage::NotBegun
            || self.waves.guards.allow(&self.watch(spec, scope.run))
    }

    /// True if nothing about waves or guards keeps the next member from being taken.
    pub(super) fn wave_allows_member(&self, spec: RolloutSpec, scope: Scope) -> bool {
        !self.has_waves(spec)
            || self.room_in_wave(spec) > 0
                && self.waves.approval == Approval::NotNeeded
                && self.waves.guards.allow(&self.watch(spec, scope.run))
    }

    /// Polls the guards, and takes a wave whose members have had their turns through its bake.
    pub(super) fn decide_waves(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        is_window_open: bool,
    ) -> Option<Decision> {
        let (waves, run) = (&self.waves, scope.run);
        let is_too_early = !self.has_begun && !is_window_open;
        let is_over = self.has_had_turns() && (waves.last_return.is_none() || self.waves.is_cut_short);
        if !self.has_waves(spec) || is_too_early || is_over {
            return waves.stop(&spec.def.guards);
        }
        let (phase, watch, has_data) =
            (self.phase(spec, run.now), self.watch(spec, run), waves.guards.have_data(run));
        let keeps_timer = match phase {
            Phase::Warming(_) => true,
            Phase::Baking(_) => {
                has_data
                    && waves
                        .timer
                        .is_some_and(|(since, _)| spec.def.guards.is_empty() || since.seq > run.attached.seq)
            }
            Phase::Taking | Phase::Unsilencing | Phase::Ready | Phase::Confirming => false,
        };
        let unnoticed = waves.guards.unnoticed_gap(&spec.def.guards, waves.last_progress).as_millis();
        let counted = waves.counted_at(run.now, spec, run).as_millis();
        // At least half of the time since the last gap counts, so that a bake ends even if many polls lack data.
        let least = counted.midpoint(waves.bake.map_or(0, |bake| bake.counted_by_last_gap.as_millis()));
        let total = Period::millis(counted.saturating_sub(unnoticed).max(least));
        if !keeps_timer && waves.timer.is_some() {
            return waves.stop_timer(total);
        }
        if waves.timer.is_none() && total < waves.counted() {
            return Some(at_bake(Decision::record(WaveEvent::Counted { total })));
        }
        if let Some(decision) = waves.guards.decide(&watch) {
            return Some(decision);
        }
        let (wave, of) = self.wave_number(spec);
        let timer = |event, until| Decision::open(event, Intent::Timer(until), Presence::Patient);
        let decision = match phase {
            _ if waves.timer.is_some() || waves.status_flags(false).failing => return None,
            Phase::Taking if waves.approval == Approval::Due && self.queue.waiting().len() > 0 => {
                Decision::record(WaveEvent::Waiting { wave, of })
            }
            Phase::Warming(until) => timer(WaveEvent::Warming { wave, of, until }, until),
            Phase::Ready => Decision::record(WaveEvent::Baking { wave, of, bake: spec.def.budget.bake? }),
            Phase::Baking(length) if has_data => {
                let until = run.now + next_slice(waves.counted(), length, !spec.def.guards.is_empty());
                timer(WaveEvent::Counting { until }, until)
            }
            Phase::Confirming if waves.guards.allow(&watch) => {
                let is_uncompared =
                    spec.def.guards.iter().any(Guard::compares) && self.too_few_to_compare(spec).is_some();
                Decision::record(WaveEvent::Passed { wave, of, is_uncompared })
            }
            Phase::Taking | Phase::Unsilencing | Phase::Baking(_) | Phase::Confirming => return None,
        };
        Some(at_bake(decision))
    }

    pub(super) fn apply_wave(&mut self, spec: RolloutSpec, event: &WaveEvent, stamp: Stamp) {
        let (updated, waves) = (self.updated(), &mut self.waves);
        match *event {
            WaveEvent::Warming { until, .. } | WaveEvent::Counting { until } => {
                waves.timer = Some((stamp, until))
            }
            WaveEvent::Baking { .. } => {
                waves.bake = Some(Bake { since: stamp.time, ..Bake::default() });
                waves.guards.begin_bake();
            }
            WaveEvent::Counted { total } => {
                let gap = waves.guards.unnoticed_gap(&spec.def.guards, waves.last_progress);
                (waves.timer, waves.last_progress) = (None, stamp.seq);
                if let Some(bake) = &mut waves.bake {
                    bake.counted = total;
                    if gap > Period::default() {
                        bake.counted_by_last_gap = total;
                    }
                }
            }
            WaveEvent::Passed { .. } => {
                (waves.passed, waves.began, waves.last_return, waves.bake) =
                    ((updated, stamp.seq), None, None, None);
                waves.approval =
                    if spec.def.budget.approve_after_wave { Approval::Due } else { Approval::NotNeeded };
                waves.guards.begin_wave();
                self.health_check.forget();
            }
            WaveEvent::Waiting { .. } => waves.approval = Approval::Asked(stamp),
            WaveEvent::Approved { .. } => waves.approval = Approval::NotNeeded,
            WaveEvent::Rejected { .. } => waves.approval = Approval::Rejected(stamp),
        }
    }

    /// Gives a guard's poll, or says what the end of that or of the timer means.
    pub(super) fn consult_waves(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        if matches!(at, [Segment::Part(part)] if part == BAKE_PART) {
            let total = self.waves.counted_at(Time::MAX_UTC, spec, scope.run);
            return Some(WorkReply::Conclusion(Conclusion::Event(WaveEvent::Counted { total }.into())));
        }
        self.waves.guards.consult(&self.watch(spec, scope.run), &|| self.subjects(), scope, at, query)
    }

    /// When the wave's bake ends by the system clock, if its clock is running and nothing stops it.
    pub(super) fn bake_until(&self, spec: RolloutSpec, run: &RunFacts) -> Option<Time> {
        let ((since, until), length) = (self.waves.timer?, spec.def.budget.bake?);
        let left = Period::millis(length.as_millis().saturating_sub(self.waves.counted().as_millis()));
        let from = if self.waves.bake.is_some() { since.time } else { until };
        (from + left).checked_add_signed(run.clock_offset)
    }
}

/// The time until a bake next records how far it is. With guards, each third of it is such a moment.
fn next_slice(counted: Period, length: Period, has_guards: bool) -> Period {
    let thirds = u64::from(THIRDS);
    let slices = if has_guards {
        (length.as_millis() / SLICE.as_millis()).clamp(thirds, MOST_SLICES) / thirds * thirds
    } else {
        1
    };
    let [counted, length, slices] = [counted.as_millis(), length.as_millis().max(1), slices].map(u128::from);
    let end = ((counted * slices / length + 1) * length).div_ceil(slices);
    Period::millis((end - counted) as u64)
}

impl MemberState {
    /// The member as guards see it, or its successor once that has replaced it.
    fn as_subject(&self, waves: &Waves) -> Option<Subject<'_>> {
        let stage = match self.state {
            _ if self.flags.is_skipped => SubjectStage::Unjudged,
            _ if self.strategy == Strategy::Keep
                && let Some(&since) = waves.earlier_updated.get(self.id()) =>
            {
                SubjectStage::Updated { since, is_in_wave: false }
            }
            _ if self.graph.is_none() || self.flags.is_unchanged => SubjectStage::Untouched,
            State::Succeeded => {
                SubjectStage::Updated { since: self.since.time, is_in_wave: self.since.seq > waves.passed.1 }
            }
            _ => SubjectStage::Unjudged,
        };
        let successor = self.created().filter(|_| matches!(stage, SubjectStage::Updated { .. }));
        let member = successor.or((self.strategy != Strategy::Add).then_some(&self.member))?;
        Some(Subject { member, stage })
    }
}
