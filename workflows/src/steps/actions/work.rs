//! The work that a job has open, and what its outcome means.

use rollbook_engine::{Ending, Period, Time};

use super::{Call, Pass, Ssh};
use crate::{
    effect::{Channel, Outcome, Output, Polling, Work},
    run::Renderer,
    steps::{Action, Job, JobEvent, JobStage, Leg, OnUnknown, Task},
};

const READ_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id 2>/dev/null || sysctl -n kern.boottime";
const BOOT_POLL_INTERVAL: Period = Period::seconds(2);
const BOOT_POLL_TIMEOUT: Period = Period::seconds(30);

/// An exit status above this is a shell's way to say that a signal ended the command.
const SIGNAL_STATUS: i32 = 128;

impl Job {
    /// How the open work makes its change, unless it only reads.
    pub fn channel(&self, task: &Task) -> Option<Channel> {
        match &task.action {
            _ if matches!(self.stage, JobStage::Probing { .. }) => None,
            Action::Call(call) if !call.is_read() => Some(Channel::of_call(call)),
            Action::Reboot(_) if self.leg == Leg::Send => Some(Channel::Command),
            _ => None,
        }
    }

    pub fn work(&self, task: &Task, renderer: Renderer) -> Result<Work, String> {
        let renderer = Renderer { key: self.key, attempt: self.attempt, ..renderer };
        let timeout = task.timeout.unwrap_or(Period::seconds(u64::MAX));
        if let (JobStage::Probing { .. }, OnUnknown::Probe(probe)) = (&self.stage, &task.on_unknown) {
            return Ok(Work::Probe(renderer.request(probe, timeout)?));
        }
        let is_inherited = self.since.seq < renderer.scope.run.attached.seq;
        if let Some(lacking) =
            renderer.context.lacking.as_ref().filter(|_| !is_inherited && self.stage == JobStage::Running)
        {
            return Ok(Work::Settled(Outcome::failed(lacking)));
        }
        let time_left = Period::between(renderer.scope.run.now, self.deadline.unwrap_or(Time::MAX_UTC));
        match &task.action {
            Action::Call(call) if call.is_read() => Ok(Work::Read(renderer.request(call, timeout)?)),
            Action::Call(call) => Ok(Work::Change(renderer.request(call, timeout)?)),
            Action::Check(gate) => {
                let poll = renderer.request(&gate.poll, gate.poll_timeout)?;
                // The good polls of an earlier process are lost, and the time since then was not polled.
                let one_row = match gate.pass {
                    _ if !is_inherited || time_left == Period::default() => Period::default(),
                    Pass::Count(count) => gate.interval.times(count.into()),
                    Pass::Duration(duration) => duration,
                };
                let time_left = Period::millis(time_left.as_millis().saturating_add(one_row.as_millis()));
                Ok(Work::Gate(Polling {
                    poll,
                    pass: gate.pass,
                    interval: gate.interval,
                    time_left,
                    unlike: None,
                }))
            }
            Action::Reboot(ssh) => self.reboot(ssh, renderer, timeout, time_left),
            Action::Sleep(_) | Action::Approve(_) | Action::Use(_) | Action::Provide(_) => {
                Err("this action has no effect".into())
            }
        }
    }

    fn reboot(
        &self,
        ssh: &Ssh,
        renderer: Renderer,
        timeout: Period,
        time_left: Period,
    ) -> Result<Work, String> {
        let read = || renderer.request_to(renderer.ssh(ssh, READ_BOOT_ID)?, BOOT_POLL_TIMEOUT.min(timeout));
        Ok(match self.leg {
            Leg::First => Work::Read(read()?),
            Leg::Send => Work::Change(renderer.request_to(renderer.ssh(ssh, &ssh.script)?, timeout)?),
            Leg::Await => Work::Gate(Polling {
                poll: read()?,
                pass: Pass::Count(1),
                interval: BOOT_POLL_INTERVAL,
                time_left,
                unlike: self.witness.clone(),
            }),
        })
    }

    pub fn conclude(&self, task: &Task, ending: &Ending<Outcome>, now: Time) -> Option<JobEvent> {
        let fail = |error: &str, output: &Output| {
            self.failure(Some(task), output.explain(error), output.clone(), now)
        };
        let outcome = match (ending, &self.stage, &task.action) {
            (Ending::Outcome(outcome), ..) => outcome,
            (Ending::Elapsed, JobStage::BackingOff { .. }, _) => return Some(JobEvent::Due {}),
            (Ending::Elapsed, _, Action::Sleep(_)) => {
                return Some(JobEvent::Succeeded { output: Output::default() });
            }
            (Ending::Elapsed, _, Action::Use(_)) => return Some(JobEvent::Expired {}),
            (Ending::Elapsed, ..) => return Some(fail("nobody approved it in time", &Output::default())),
            _ => return None,
        };
        if let (JobStage::Probing { .. }, OnUnknown::Probe(probe)) = (&self.stage, &task.on_unknown) {
            return Some(probed(probe, outcome));
        }
        let sent = || JobEvent::Sent {
            witness: None,
            error: None,
            refused: false,
            until: None,
            output: Output::default(),
        };
        let is_reboot = matches!(task.action, Action::Reboot(_));
        Some(match (outcome, self.leg) {
            (Outcome::NotStarted, _) => JobEvent::Missed {},
            (Outcome::Stopped(output), _) => JobEvent::Cancelled { cut_short: true, output: output.clone() },
            (Outcome::Done(output), Leg::First) if is_reboot => match output.stdout.trim() {
                "" => fail("the host has no boot id, so a reboot could not be proven", output),
                id if self.witness.as_ref().is_some_and(|before| before != id) => {
                    JobEvent::Succeeded { output: output.clone() }
                }
                id => JobEvent::Looked { witness: Some(id.into()) },
            },
            // A host that goes down takes the connection or the command with it. Only its boot id can tell.
            (Outcome::Done(_) | Outcome::Unknown { .. }, Leg::Send) => sent(),
            (Outcome::Failed { code: Some(code), .. }, Leg::Send) if *code > SIGNAL_STATUS => sent(),
            (Outcome::Failed { error, output, .. }, Leg::Await) => JobEvent::Unknown {
                cause: format!("the host has not come back with a new boot id: {error}"),
                interrupted: false,
                output: output.clone(),
            },
            (Outcome::Done(output), _) => JobEvent::Succeeded { output: output.clone() },
            (Outcome::Failed { error, output, .. }, _) => fail(error, output),
            (Outcome::Unknown { reason, interrupted, output }, _) => {
                JobEvent::Unknown { cause: reason.clone(), interrupted: *interrupted, output: output.clone() }
            }
            _ => return None,
        })
    }
}

fn probed(probe: &Call, outcome: &Outcome) -> JobEvent {
    let not_done = if matches!(probe, Call::Http(_)) { 404 } else { 1 };
    let (done, output) = match outcome {
        Outcome::NotStarted => return JobEvent::Missed {},
        Outcome::Done(output) => (Some(true), output.clone()),
        Outcome::Failed { code, output, .. } => ((*code == Some(not_done)).then_some(false), output.clone()),
        _ => (None, Output::default()),
    };
    JobEvent::Probed { done, output }
}
