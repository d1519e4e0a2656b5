//! `logs`: what steps have printed, and with `--follow` what they go on to print.

use serde_json::json;

use super::Invocation;
use crate::{
    limits::OUTPUT_POLL_INTERVAL,
    operations::StepLog,
    prelude::*,
    terminal::{self, note},
};

fn heading(log: &StepLog, query: &LogQuery) -> String {
    let subject =
        Vec::from_iter(log.member.iter().chain(query.step.is_none().then_some(&log.step)).cloned()).join(" ");
    let subject = if subject.is_empty() { subject } else { subject + ": " };
    terminal::sanitize(&format!("==> {subject}{} <==\n", log.message)).into()
}

fn print(text: &str) -> Result<(), Error> {
    if text.is_empty() {
        return Ok(());
    }
    // A file or a pipe gets the output as it was printed.
    let text = if std::io::stdout().is_terminal() { terminal::sanitize(text) } else { text.into() };
    terminal::raw(format!("{}\n", text.strip_suffix('\n').unwrap_or(&text)))
}

/// The lines of a stream that were not in `shown`, which then has them. While a step runs, only whole lines count.
fn news<'a>(shown: &mut String, stream: &'a str, is_whole: bool) -> &'a str {
    let stream = if is_whole { stream } else { &stream[..stream.rfind('\n').map_or(0, |end| end + 1)] };
    // After a reconnection the output arrives again from its start.
    if shown.starts_with(stream) {
        return "";
    }
    // Long output is cut in its middle, so what was shown is then found by its end.
    let end = &shown[shown.floor_char_boundary(shown.len().saturating_sub(1024))..];
    let lines = |text| str::split_inclusive(text, '\n');
    let same: usize =
        lines(stream).zip(lines(shown)).take_while(|(new, old)| new == old).map(|(line, _)| line.len()).sum();
    let new = stream
        .strip_prefix(shown.as_str())
        .or_else(|| Some(stream[same..].rsplit_once(end)?.1))
        .unwrap_or(&stream[same..]);
    stream.clone_into(shown);
    new
}

impl Invocation {
    pub(super) async fn logs(&self, run: &str, query: LogQuery) -> Result<(), Error> {
        let logs = self.client().await?.logs(run, &query).await?;
        let on = query.member.as_ref().map(|member| format!(" on {member}")).unwrap_or_default();
        match &query.step {
            _ if !logs.is_empty() => {}
            Some(step) => note(format!("Step {step} has not run{on}.")),
            None if query.member.is_some() => note(format!("No step has run{on}.")),
            None => note(format!(
                "No step has failed or is running. For another step's output: rollbook logs {run} STEP"
            )),
        }
        if self.printer.json {
            return self.printer.print(&logs, String::new);
        }
        let has_text =
            |log: &&StepLog| query.step.is_none() || !(log.stdout.is_empty() && log.stderr.is_empty());
        let printed = Vec::from_iter(logs.iter().filter(has_text));
        if printed.is_empty() && !logs.is_empty() {
            note(format!("The step has printed nothing. `rollbook history {run}` says how it went."));
        }
        for log in &printed {
            if printed.len() > 1 || query.step.is_none() {
                terminal::raw(heading(log, &query))?;
            }
            print(&log.stdout).and_then(|()| print(&log.stderr))?;
        }
        Ok(())
    }

    /// Prints output as it comes, until the run has ended or no process works on it.
    pub(super) async fn follow_logs(&self, run: &str, mut query: LogQuery) -> Result<(), Error> {
        let client = self.client().await?;
        let (mut shown, mut last_heading) = (HashMap::<_, [String; 2]>::new(), None);
        let id = client.find(run).await?.0;
        loop {
            let status = client.status(&id, None).await?;
            let logs = client.logs(&id, &query).await?;
            query.after = logs.iter().filter_map(|log| log.seq).chain(query.after.or(Some(status.seq))).max();
            for log in logs {
                let (key, has_ended) = ((log.member.clone(), log.step.clone()), log.seq.is_some());
                let [stdout, stderr] = shown.entry(key.clone()).or_default();
                let (stdout, stderr) = (
                    news(stdout, &log.stdout, has_ended).into(),
                    news(stderr, &log.stderr, has_ended).into(),
                );
                let log = StepLog { stdout, stderr, ..log };
                if has_ended {
                    shown.remove(&key);
                }
                if log.failed {
                    last_heading = None;
                } else if log.stdout.is_empty() && log.stderr.is_empty() {
                    continue;
                }
                if self.printer.json {
                    terminal::raw(terminal::sanitize_json(format!("{}\n", json!(log))))?;
                    continue;
                }
                if last_heading.replace(key.clone()) != Some(key)
                    && (log.member.is_some() || query.step.is_none() || log.failed)
                {
                    terminal::raw(heading(&log, &query))?;
                }
                print(&log.stdout).and_then(|()| print(&log.stderr))?;
            }
            match status.summary.state {
                state if state.is_final() => return Ok(()),
                state @ (State::Waiting | State::Paused | State::Interrupted | State::InForce)
                    if status.activity.iter().all(|it| it.step.is_none()) =>
                {
                    note(format!("Run {id} is {state}. `rollbook status {id}` shows what to do next."));
                    return Ok(());
                }
                _ => tokio::time::sleep(OUTPUT_POLL_INTERVAL).await,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_is_new_once() {
        let shown = &mut String::new();
        assert_eq!(news(shown, "one\ntw", false), "one\n");
        assert_eq!(news(shown, "one\ntwo\n", false), "two\n");
        assert_eq!(news(shown, "one\n", false), "");
        assert_eq!(news(shown, "one\n[cut]\nnine\n", false), "[cut]\nnine\n");
        assert_eq!(news(shown, "one\n[cut]\nnine\nten", true), "ten");
    }
}
