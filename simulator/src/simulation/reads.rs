//! Tasks that change nothing: listings, probes, health checks and gates.

use rollbook_workflows::{
    effect::{HealthPolls, Polling, Work},
    guards::Guard,
    limits::{PARALLEL_CHECKS, POLLS_TO_CONFIRM},
    steps::Pass,
};

use super::{
    InjectedFault, Simulation,
    changes::failure,
    permits::is_request,
    task_state::{ReadTask, TaskState},
};
use crate::{prelude::*, timings::READ, world::printed};

impl Simulation {
    pub(super) fn begin_read(&mut self, seq: u64, info: TaskInfo, effect: EffectRequest, pause: Period) {
        let (began, effect) = match effect {
            EffectRequest::Later(further, effect) => (self.now() + pause + further, *effect),
            effect => (self.now() + pause, effect),
        };
        let mut must_fail = false;
        if let EffectRequest::One(one) = &effect
            && let Work::Gate(gate) = &one.work
        {
            must_fail = self.injected_fault(&info) == Some(InjectedFault::Failure);
            if must_fail && let (Some(member), Role::Health) = (&info.member, info.role) {
                let subject = self.world.subject(&gate.poll, member, true).to_owned();
                self.world.break_member(&subject);
            }
            must_fail |= info.role != Role::Health && self.occurs(self.faults.failure, Fault::ReadFailed);
        }
        let reading = ReadTask { info, effect, began, good: None, must_fail };
        self.set_state(reading.info.run, seq, TaskState::Reading(reading.into()), Some(began));
    }

    pub(super) fn continue_read(&mut self, seq: u64, mut reading: Box<ReadTask>) {
        let (run, now) = (reading.info.run, self.now());
        let ReadTask { info, effect, began, good, must_fail } = &mut *reading;
        let result = match effect {
            request if is_request(request) => {
                let asking = self.begin_request(info, request.clone());
                return self.continue_request(seq, asking);
            }
            EffectRequest::Release { run, member, .. } => {
                let is_asked = good.replace((0, now)).is_some();
                let outcome = self.release_inherited(run, member, is_asked);
                outcome.map(|outcome| (outcome, now)).ok_or(now + self.backed_off(READ, *began))
            }
            EffectRequest::One(one) => match &one.work {
                Work::Gate(gate) => self.poll_gate(info, gate, *began, good, *must_fail),
                Work::HealthCheck(check @ HealthPolls { until_recovery: Some(pause), .. }) => {
                    match self.check_health(check) {
                        bad if !bad.is_empty() && bad.len() == check.polls.len() => {
                            Err(now + self.backed_off(*pause, *began))
                        }
                        bad => Ok((Outcome::HealthChecked(bad), now + READ)),
                    }
                }
                Work::HealthCheck(check) => {
                    let rounds = check.polls.len().div_ceil(PARALLEL_CHECKS) as u64;
                    Ok((Outcome::HealthChecked(self.check_health(check)), now + READ.times(rounds)))
                }
                Work::Read(_) if info.role != Role::Reboot => {
                    let time = self.measured(info).unwrap_or(READ);
                    Ok((self.read(info, effect), now + time))
                }
                _ => Ok((self.read(info, effect), now + READ)),
            },
            _ => Ok((self.read(info, effect), now + READ)),
        };
        match result {
            Ok((outcome, time)) => {
                if matches!(outcome, Outcome::Failed { .. }) {
                    self.checker.attempt_failed(info);
                }
                self.reply(run, seq, outcome, time)
            }
            Err(again) => self.set_state(run, seq, TaskState::Reading(reading), Some(again)),
        }
    }

    /// Polls a gate once. Returns the outcome and its time, or as the error the time of the next poll.
    fn poll_gate(
        &mut self,
        info: &TaskInfo,
        gate: &Polling,
        began: Time,
        good: &mut Option<(u32, Time)>,
        must_fail: bool,
    ) -> Result<(Outcome, Time), Time> {
        let (now, deadline) = (self.now(), began + gate.time_left);
        let is_overdue = deadline == began;
        let outcome = match &info.member {
            _ if must_fail || !is_overdue && now >= deadline => failure(),
            _ if gate.unlike.is_some() => printed(self.world.boot_id(info)),
            Some(member) if info.role == Role::Health => self.poll(&gate.poll, member, true),
            _ => self.ask(info, &gate.poll),
        };
        let mut pause = self.backed_off(gate.interval.max(READ), began);
        if matches!(&outcome, Outcome::Done(output) if gate.unlike.as_ref() != Some(&output.stdout)) {
            let (count, since) = good.get_or_insert((0, now));
            *count += 1;
            match gate.pass {
                Pass::Count(wanted) if *count < wanted => pause = gate.interval,
                Pass::Duration(wanted) if now < *since + wanted => {
                    pause = pause.times(4).min(Period::between(now, *since + wanted)).max(Period::millis(1))
                }
                _ => {
                    let measured = if info.role == Role::Reboot { None } else { self.measured(info) };
                    return Ok((outcome, (now + READ).max(began + measured.unwrap_or_default())));
                }
            }
        } else if is_overdue || now >= deadline {
            return Ok((Outcome::failed("the check did not pass in time"), now));
        } else {
            *good = None;
        }
        Err(if is_overdue { now + pause } else { (now + pause).min(deadline) })
    }

    pub(super) fn read(&mut self, info: &TaskInfo, effect: &EffectRequest) -> Outcome {
        let work = match effect {
            EffectRequest::One(one) => &one.work,
            EffectRequest::Notes(prefix) => {
                let notes = self.store.notes_under(prefix);
                self.work += notes.len() as u64;
                return Outcome::Notes(notes);
            }
            EffectRequest::FirstNotes(prefix, limit) => {
                let notes = BTreeMap::from_iter(self.store.notes_under(prefix).into_iter().take(*limit));
                self.work += notes.len() as u64;
                return Outcome::Notes(notes);
            }
            EffectRequest::Unfinished(name) => return Outcome::Listed(self.unfinished(name)),
            EffectRequest::Start { submission, deadline, .. } => {
                return self.start_scheduled(info.run, submission, *deadline);
            }
            EffectRequest::Lookup(_) | EffectRequest::Collect(_) => {
                return Outcome::failed("nothing was inherited");
            }
            EffectRequest::Release { .. } => return Outcome::failed("it is not a single read"),
            // Among several reads, a request is answered at once.
            EffectRequest::Permits(_) | EffectRequest::Freezes(_) | EffectRequest::Announce(_) => {
                let mut asking = self.begin_request(info, effect.clone());
                loop {
                    if let Ok(outcome) = self.advance_request(&mut asking) {
                        return outcome;
                    }
                }
            }
            EffectRequest::Many(effects) => {
                return Outcome::Many(effects.iter().map(|it| self.read(info, it)).collect());
            }
            EffectRequest::Later(_, effect) | EffectRequest::OnChange { read: effect, .. } => {
                return self.read(info, effect);
            }
        };
        let outcome = match work {
            Work::Settled(outcome) => outcome.clone(),
            Work::HealthCheck(check) => Outcome::HealthChecked(self.check_health(check)),
            Work::Fetch(request) | Work::Probe(request) if let Some(guard) = &info.guard => {
                self.poll_guard(info, guard, request)
            }
            _ if self.occurs(self.faults.failure / 2.0, Fault::ReadFailed) => failure(),
            Work::List(request, _) => {
                self.checker.note_listing(info, self.now() < self.world.listings_empty_until);
                self.list(request)
            }
            Work::Probe(request) if request.env.contains_key("MEMBERS_OUT") => printed(""),
            Work::Probe(request) => match (self.checker.was_done(request), &request.target) {
                (Some(true), _) => printed(""),
                (None, _) => failure(),
                (Some(false), target) => {
                    let code = Some(if matches!(target, Target::Http { .. }) { 404 } else { 1 });
                    Outcome::Failed { error: "not done".into(), code, output: Output::default() }
                }
            },
            Work::Read(_)
                if info.asks_need
                    && info.member.as_ref().is_some_and(|id| self.world.needless.contains(id)) =>
            {
                Outcome::Failed { error: "not needed".into(), code: Some(1), output: Output::default() }
            }
            Work::Read(Request { target: Target::Silence(_), .. }) => printed(""),
            Work::Read(_) if info.role == Role::Reboot => printed(self.world.boot_id(info)),
            Work::Read(_) if self.injected_fault(info) == Some(InjectedFault::Failure) => failure(),
            Work::Read(request) => match (&info.label, &info.member) {
                (None, Some(member)) => self.poll(request, member, false),
                _ => self.ask(info, request),
            },
            Work::Change(_) | Work::Gate(_) | Work::Fetch(_) => Outcome::failed("it is not a single read"),
        };
        self.work += match &outcome {
            Outcome::Listed(members) => members.len() as u64,
            Outcome::Objects(_, objects) => objects.len() as u64,
            _ => 0,
        };
        outcome
    }

    fn poll_guard(
        &mut self,
        info: &TaskInfo,
        (guard, listed): &(Guard, Vec<String>),
        request: &Request,
    ) -> Outcome {
        let now = self.now();
        let has_data = now >= self.world.monitoring.down_until;
        self.checker.note_guard_poll(info.run, &guard.name, has_data, now);
        if !has_data {
            self.count(Fault::NoData);
            return Outcome::failed("the monitoring is down");
        }
        let instances = self.world.groups.values().flat_map(|group| group.live.keys());
        let mut members = BTreeSet::from_iter(listed.iter().chain(instances));
        members.extend(self.world.inventory.iter().map(|member| &member.id));
        self.work += if guard.metric().is_some() { members.len() as u64 / 16 } else { 0 };
        self.world.monitoring.answer(guard, request, members, now + self.clock_offset, self.clock_offset)
    }

    /// What the cluster or AWS says, if the request is for one of them.
    fn answer(&mut self, request: &Request) -> Option<Outcome> {
        self.world.answer(request, Impact::default(), self.clock.now())
    }

    fn list(&mut self, request: &Request) -> Outcome {
        if let Target::Provider(backend, operation) = &request.target
            && let ProviderOperation::List(tags) | ProviderOperation::Search { tags, .. } = &**operation
        {
            let (listed, lags) = self.world.list(backend, tags, self.now());
            if lags {
                self.count(Fault::ListingLagged);
            }
            return self.listing(listed);
        }
        self.answer(request).unwrap_or_else(|| {
            self.checker.relist(&self.world.inventory);
            self.listing(self.world.inventory.clone())
        })
    }

    /// The outcome of a successful listing of these members. It is empty while that fault is injected.
    fn listing(&mut self, members: Vec<Member>) -> Outcome {
        if self.now() < self.world.listings_empty_until && !members.is_empty() {
            self.count(Fault::ListingEmpty);
            return Outcome::Listed(Vec::new());
        }
        Outcome::Listed(members)
    }

    /// A read that is not about a member's health.
    fn ask(&mut self, info: &TaskInfo, request: &Request) -> Outcome {
        self.answer(request).unwrap_or_else(|| self.world.output(info))
    }

    fn poll(&mut self, request: &Request, member: &str, is_gate: bool) -> Outcome {
        // A poll of a scaling group reads all its instances, and costs as much.
        self.work +=
            if let Target::Provisioning(_) = request.target { self.world.cluster.len() as u64 } else { 1 };
        self.answer(request).unwrap_or_else(|| {
            let problem = self.world.health_error(self.world.subject(request, member, is_gate), self.now());
            problem.map_or(printed("1"), Outcome::failed)
        })
    }

    /// Polls every member, and returns the error of each that fails.
    fn check_health(&mut self, check: &HealthPolls) -> BTreeMap<String, String> {
        let mut failed = BTreeMap::new();
        for (id, poll) in &check.polls {
            let mut error = None;
            let is_polled_once = check.known_down.contains(id) && !check.doubts_known_down;
            for _ in 0..if is_polled_once { 1 } else { POLLS_TO_CONFIRM } {
                error =
                    match poll.as_ref().map(|request| self.poll(request, id, false)).map_err(String::clone) {
                        Ok(Outcome::Failed { error, .. }) | Err(error) => Some(error),
                        Ok(_) => self
                            .occurs(self.faults.lost_poll, Fault::PollLost)
                            .then(|| "the poll was lost".into()),
                    };
                if error.is_none() {
                    break;
                }
            }
            failed.extend(error.map(|error| (id.clone(), error)));
        }
        failed
    }
}
