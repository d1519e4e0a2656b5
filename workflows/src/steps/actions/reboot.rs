//! `reboot`: sends a command over ssh, and waits for the host's boot id to change.

use crate::{
    effect::{Polling, Remote},
    limits::UNREACHABLE_BEFORE_START,
    prelude::*,
    steps::{
        AttemptPhase,
        actions::{Pass, Ssh},
    },
    syntax::template::truth_of,
};

const READ_BOOT_ID: &str = "cat /proc/sys/kernel/random/boot_id 2>/dev/null || sysctl -n kern.boottime";

const BOOT_POLL_INTERVAL: Period = Period::seconds(2);

const BOOT_POLL_TIMEOUT: Period = Period::seconds(30);

/// An exit status above this is a shell's way to say that a signal ended the command.
const SIGNAL_STATUS: i32 = 128;

const REBOOT: &str = r#"if [ "$(id -u)" = 0 ]; then reboot; else sudo -n reboot; fi"#;

/// The command that reboots the host, and how to reach it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Reboot(pub Box<Ssh>);

pub fn load(written: &Text, step: &mut StepLoader) -> Result<Action, Problem> {
    let script = match truth_of(written) {
        Some(true) => Text { value: REBOOT.to_owned(), span: written.span },
        Some(false) => {
            let problem = written.span.problem("`reboot` takes `true` or a command");
            return Err(problem.suggest("to skip the step, use `if`"));
        }
        None => written.clone(),
    };
    let mut ssh = step.calls.remote(step.place, &script, None)?;
    // The usual command becomes root by itself, if the other steps run as another user.
    ssh.sudo.take_if(|user| user.as_str() != "root" && script.value == REBOOT && step.written.sudo.is_none());
    Ok(Action::Reboot(Reboot(ssh)))
}

/// An attempt has three phases: it reads the boot id, sends the command, and polls until the id has changed.
impl Perform for Reboot {
    fn traits(&self) -> ActionTraits<'_> {
        ActionTraits::command("reboot")
    }

    fn start(&self, attempt: Attempt) -> Result<Start, String> {
        Ok(Start { deadline: attempt.deadline(), ..Start::effect(Presence::Urgent) })
    }

    fn effect(&self, attempt: Attempt, renderer: Renderer) -> Option<EffectRequest> {
        let (ssh, timeout) = (&self.0, attempt.timeout());
        attempt.work(renderer, |renderer| {
            let read_boot_id = |needs_new_connection, limit: Period| {
                let remote =
                    Remote { sudo: None, needs_new_connection, ..renderer.remote(ssh, READ_BOOT_ID)? };
                renderer.request_to(remote.into(), limit.min(timeout))
            };
            Ok(match attempt.job.attempt_phase {
                AttemptPhase::Prepare => Work::Read(read_boot_id(false, UNREACHABLE_BEFORE_START)?),
                AttemptPhase::Send => {
                    Work::Change(renderer.request_to(renderer.remote(ssh, &ssh.script)?.into(), timeout)?)
                }
                AttemptPhase::Confirm => Work::Gate(Polling {
                    poll: read_boot_id(true, BOOT_POLL_TIMEOUT)?,
                    pass: Pass::Count(1),
                    interval: BOOT_POLL_INTERVAL,
                    time_left: attempt.time_left(),
                    unlike: attempt.job.witness.clone(),
                }),
            })
        })
    }

    fn conclude(&self, attempt: Attempt, ending: &Ending<Outcome>) -> Option<Conclusion<JobEvent>> {
        let Ending::Outcome(outcome) = ending else { return None };
        let output = Output::default();
        let sent = || JobEvent::Sent { witness: None, error: None, refused: false, until: None, output };
        Some(Conclusion::Event(match (attempt.job.attempt_phase, outcome) {
            (AttemptPhase::Prepare, Outcome::Done(output)) => match output.stdout.trim() {
                "" => attempt.failure("the host has no boot id, so a reboot could not be proven", output),
                // An earlier attempt has rebooted the host after all.
                id if attempt.job.witness.as_ref().is_some_and(|before| before != id) => {
                    JobEvent::Succeeded { output: output.clone() }
                }
                id => JobEvent::Looked { witness: Some(id.into()) },
            },
            // A host that goes down takes the connection or the command with it. Only its boot id can tell.
            (AttemptPhase::Send, Outcome::Done(_) | Outcome::Unknown { .. }) => sent(),
            (AttemptPhase::Send, Outcome::Failed { code: Some(code), .. }) if *code > SIGNAL_STATUS => sent(),
            (AttemptPhase::Confirm, Outcome::Failed { error, output, .. }) => JobEvent::Unknown {
                cause: format!("the host has not come back with a new boot id: {error}"),
                interrupted: false,
                output: output.clone(),
            },
            _ => return attempt.conclude_plainly(ending),
        }))
    }

    fn recover(&self, job: &Job) -> Option<Channel> {
        (job.attempt_phase == AttemptPhase::Send).then_some(Channel::Command)
    }
}
