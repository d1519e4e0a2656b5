//! Work that changes nothing: listings, probes, surveys and gates.

use std::collections::BTreeMap;

use rollbook_engine::{Period, Time};
use rollbook_workflows::{
    effect::{
        EffectRequest, HealthPolls, Outcome, Output, Polling, ProviderOperation, Request, Target, Work,
    },
    limits::PARALLEL_CHECKS,
    members::Member,
    steps::Pass,
};

use super::{
    Blow, Simulation,
    calls::failure,
    flight::{Reading, Stage},
};
use crate::{
    chance::Fault,
    scene::{Role, Scene},
    timings::READ,
    world::{Luck, printed},
};

impl Simulation {
    pub(super) fn begin_reading(
        &mut self,
        seq: u64,
        scene: Scene,
        effect_request: EffectRequest,
        pause: Period,
    ) {
        let (began, effect_request) = match effect_request {
            EffectRequest::Later(further, effect_request) => (self.now() + pause + further, *effect_request),
            effect_request => (self.now() + pause, effect_request),
        };
        let mut is_doomed = false;
        if let EffectRequest::One(effect) = &effect_request
            && let Work::Gate(gate) = &effect.work
        {
            is_doomed = self.blow(&scene) == Some(Blow::Failure);
            if let Some(member) = scene.member.as_ref().filter(|_| is_doomed && scene.role == Role::Health) {
                let subject = self.world.subject(&gate.poll, member, true).to_owned();
                self.world.spoil(&subject);
            }
            is_doomed |= scene.role != Role::Health && self.suffers(self.faults.failure, Fault::ReadFailed);
        }
        let run = scene.run;
        self.pass(
            run,
            seq,
            Stage::Reading(Reading { scene, effect_request, began, good: None, is_doomed }.into()),
            Some(began),
        );
    }

    pub(super) fn go_on_reading(&mut self, seq: u64, mut reading: Box<Reading>) {
        let (run, now) = (reading.scene.run, self.now());
        let Reading { scene, effect_request, began, good, is_doomed } = &mut *reading;
        let result = match effect_request {
            EffectRequest::One(effect) => match &effect.work {
                Work::Gate(gate) => self.poll_gate(scene, gate, *began, good, *is_doomed),
                Work::HealthCheck(survey @ HealthPolls { until_recovery: Some(pause), .. }) => {
                    match self.survey(survey) {
                        bad if !bad.is_empty() && bad.len() == survey.polls.len() => {
                            Err(now + self.stretched(*pause, *began))
                        }
                        bad => Ok((Outcome::HealthChecked(bad), now + READ)),
                    }
                }
                Work::HealthCheck(survey) => {
                    let rounds = survey.polls.len().div_ceil(PARALLEL_CHECKS) as u64;
                    Ok((Outcome::HealthChecked(self.survey(survey)), now + READ.times(rounds)))
                }
                Work::Read(_) if scene.role != Role::Reboot => {
                    let known = scene.label.as_ref().and_then(|label| self.timings.get(label)).copied();
                    Ok((self.read(scene, effect_request), now + known.unwrap_or(READ)))
                }
                _ => Ok((self.read(scene, effect_request), now + READ)),
            },
            _ => Ok((self.read(scene, effect_request), now + READ)),
        };
        match result {
            Ok((outcome, time)) => {
                if matches!(outcome, Outcome::Failed { .. }) {
                    self.judge.setback(scene);
                }
                self.reply(run, seq, outcome, time)
            }
            Err(again) => self.pass(run, seq, Stage::Reading(reading), Some(again)),
        }
    }

    /// The outcome and its time, or when to poll again.
    fn poll_gate(
        &mut self,
        scene: &Scene,
        gate: &Polling,
        began: Time,
        good: &mut Option<(u32, Time)>,
        is_doomed: bool,
    ) -> Result<(Outcome, Time), Time> {
        let (now, deadline) = (self.now(), began + gate.time_left);
        let is_overdue = deadline == began;
        let outcome = match &scene.member {
            _ if is_doomed || !is_overdue && now >= deadline => failure(),
            _ if gate.unlike.is_some() => printed(self.world.boot_id(scene)),
            Some(member) if scene.role == Role::Health => self.poll(&gate.poll, member, true),
            _ => self.ask(scene, &gate.poll),
        };
        let mut pause = self.stretched(gate.interval.max(READ), began);
        if matches!(&outcome, Outcome::Done(output) if gate.unlike.as_ref() != Some(&output.stdout)) {
            let (count, since) = good.get_or_insert((0, now));
            *count += 1;
            match gate.pass {
                Pass::Count(wanted) if *count < wanted => pause = gate.interval,
                Pass::Duration(wanted) if now < *since + wanted => {
                    pause = pause.times(4).min(Period::between(now, *since + wanted)).max(Period::millis(1))
                }
                _ => {
                    let known = scene.label.as_ref().and_then(|label| self.timings.get(label));
                    let known = known.filter(|_| scene.role != Role::Reboot).copied().unwrap_or_default();
                    return Ok((outcome, (now + READ).max(began + known)));
                }
            }
        } else if is_overdue || now >= deadline {
            return Ok((Outcome::failed("the check did not pass in time"), now));
        } else {
            *good = None;
        }
        Err(if is_overdue { now + pause } else { (now + pause).min(deadline) })
    }

    fn read(&mut self, scene: &Scene, effect_request: &EffectRequest) -> Outcome {
        let work = match effect_request {
            EffectRequest::One(effect) => &effect.work,
            EffectRequest::Notes(prefix) => {
                let notes = self.store.notes_under(prefix);
                self.work += notes.len() as u64;
                return Outcome::Notes(notes);
            }
            EffectRequest::Unfinished(name) => return Outcome::Listed(self.unfinished(name)),
            EffectRequest::Start { submission, deadline, .. } => {
                return self.start_scheduled(scene.run, submission, *deadline);
            }
            EffectRequest::Lookup(_) => return Outcome::failed("nothing was inherited"),
            EffectRequest::Many(effect_requests) => {
                return Outcome::Many(effect_requests.iter().map(|it| self.read(scene, it)).collect());
            }
            EffectRequest::Later(_, effect_request) => return self.read(scene, effect_request),
        };
        let outcome = match work {
            Work::Settled(outcome) => outcome.clone(),
            Work::HealthCheck(survey) => Outcome::HealthChecked(self.survey(survey)),
            _ if self.suffers(self.faults.failure / 2.0, Fault::ReadFailed) => failure(),
            Work::List(request, _) => self.list(request),
            Work::Probe(request) => match (self.judge.was_done(request), &request.target) {
                (Some(true), _) => printed(""),
                (None, _) => failure(),
                (Some(false), target) => {
                    let code = Some(if matches!(target, Target::Http { .. }) { 404 } else { 1 });
                    Outcome::Failed { error: "not done".into(), code, output: Output::default() }
                }
            },
            Work::Read(_) if scene.role == Role::Reboot => printed(self.world.boot_id(scene)),
            Work::Read(_) if self.blow(scene) == Some(Blow::Failure) => failure(),
            Work::Read(request) => match (&scene.label, &scene.member) {
                (None, Some(member)) => self.poll(request, member, false),
                _ => self.ask(scene, request),
            },
            Work::Change(_) | Work::Gate(_) => Outcome::failed("it is not a single read"),
        };
        self.work += match &outcome {
            Outcome::Listed(members) => members.len() as u64,
            Outcome::Objects(_, objects) => objects.len() as u64,
            _ => 0,
        };
        outcome
    }

    /// What the cluster or AWS says, if the request is for one of them.
    fn answer(&mut self, request: &Request) -> Option<Outcome> {
        self.world.answer(request, Luck::default(), self.clock.now())
    }

    fn list(&mut self, request: &Request) -> Outcome {
        if let Target::Provider(backend, operation) = &request.target
            && let ProviderOperation::List(tags) = &**operation
        {
            let (listed, lags) = self.world.list(backend, tags, self.now());
            if lags {
                self.note(Fault::ListingLagged);
            }
            return self.shown(listed);
        }
        self.answer(request).unwrap_or_else(|| {
            self.judge.relist(&self.world.inventory);
            self.shown(self.world.inventory.clone())
        })
    }

    /// What a listing that succeeds shows of these members.
    fn shown(&mut self, members: Vec<Member>) -> Outcome {
        if self.now() < self.world.listings_empty_until && !members.is_empty() {
            self.note(Fault::ListingEmpty);
            return Outcome::Listed(Vec::new());
        }
        Outcome::Listed(members)
    }

    /// A read that is not about a member's health.
    fn ask(&mut self, scene: &Scene, request: &Request) -> Outcome {
        self.answer(request).unwrap_or_else(|| self.world.output(scene))
    }

    fn poll(&mut self, request: &Request, member: &str, is_gate: bool) -> Outcome {
        // A scaling group is read whole.
        self.work +=
            if let Target::Provisioning(_) = request.target { self.world.cluster.len() as u64 } else { 1 };
        self.answer(request).unwrap_or_else(|| {
            let flaw = self.world.flaw(self.world.subject(request, member, is_gate), self.now());
            flaw.map_or(printed("1"), Outcome::failed)
        })
    }

    /// The members whose poll is bad.
    fn survey(&mut self, survey: &HealthPolls) -> BTreeMap<String, String> {
        let cause = |(id, poll): &(String, Result<Request, String>)| match poll
            .as_ref()
            .map(|it| self.poll(it, id, false))
        {
            Ok(Outcome::Failed { error, .. }) => Some((id.clone(), error)),
            Ok(_) => None,
            Err(error) => Some((id.clone(), error.clone())),
        };
        survey.polls.iter().filter_map(cause).collect()
    }
}
