//! The process that masks secrets in an instance's output, on its way to the log.

use std::{
    fs::File,
    io::{self, PipeWriter, Read, Write},
    os::unix::process::CommandExt,
    process::{Command, ExitCode},
};

use crate::{
    command::{ARGUMENT, this_program},
    mask::Mask,
};

/// The `argv[0]` that makes the keeper's program run as a relay.
pub const NAME: &str = "relay";

/// The `argv[0]` of an intermediate process that starts a relay and exits. So the relay is not a child of the
/// instance, and keeps writing while the instance is being terminated.
pub const STARTER: &str = "relay-starter";

/// The variable that holds the texts to mask, as JSON.
const TEXTS: &str = "ROLLBOOK_MASKED";

/// Starts a relay to `log`, which ends when the last writer has closed the pipe.
pub(super) fn start(log: File, texts: &[String]) -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    let mut starter = program(STARTER)?;
    starter.env(TEXTS, serde_json::to_string(texts)?).stdin(reader).stdout(log).process_group(0);
    if starter.status()?.success() { Ok(writer) } else { Err(io::Error::other("it exited at once")) }
}

fn program(name: &str) -> io::Result<Command> {
    let mut command = Command::new(this_program()?);
    command.arg0(name).arg(ARGUMENT);
    Ok(command)
}

/// The entry point of the intermediate process.
pub fn detach() -> ExitCode {
    program(NAME).and_then(|mut relay| relay.spawn()).map_or(ExitCode::FAILURE, |_| ExitCode::SUCCESS)
}

/// The relay's entry point.
pub fn main() -> ExitCode {
    // Rename the process, or `pkill rollbook` would kill it and the instance would lose its output.
    let _ = std::fs::write("/proc/self/comm", NAME);
    let texts = std::env::var(TEXTS).ok().and_then(|json| serde_json::from_str::<Vec<String>>(&json).ok());
    let Some(Ok(mask)) = texts.as_ref().map(Mask::new) else { return ExitCode::FAILURE };
    let (mut masking, mut buffer, mut log) = (mask.stream(), vec![0; 32 * 1024], io::stdout().lock());
    loop {
        let length = io::stdin().read(&mut buffer).unwrap_or(0);
        // On a full disk the output is lost, and the instance goes on.
        let _ = log.write_all(&masking.pass(&buffer[..length], length == 0)).and_then(|()| log.flush());
        if length == 0 {
            return ExitCode::SUCCESS;
        }
    }
}
