//! What members have answered to one command, with like answers together.

use super::sanitize;
use crate::{operations::StepLog, prelude::*};

/// The result of `exec`.
#[derive(Serialize)]
pub struct Answers {
    /// The run's id.
    id: String,
    /// The most common first, and failures last.
    answers: Vec<Answer>,
}

#[derive(Serialize)]
struct Answer {
    members: Vec<String>,
    #[serde(flatten)]
    result: CommandResult,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct CommandResult {
    succeeded: bool,
    message: String,
    stdout: String,
    stderr: String,
}

impl Answers {
    pub fn of(status: &Status, logs: Vec<StepLog>) -> Self {
        let mut last_logs: HashMap<_, _> =
            logs.into_iter().filter_map(|log| Some((log.member.clone()?, log))).collect();
        let (mut answers, mut positions) = (Vec::new(), HashMap::new());
        for member in &status.members {
            let log = last_logs.remove(&member.id).map(|log| (log.message, log.stdout, log.stderr));
            let (message, stdout, stderr) =
                log.unwrap_or_else(|| ("not run".into(), String::new(), String::new()));
            let result =
                CommandResult { succeeded: member.state == State::Succeeded, message, stdout, stderr };
            let position = *positions.entry(result.clone()).or_insert_with(|| {
                answers.push(Answer { members: Vec::new(), result });
                answers.len() - 1
            });
            answers[position].members.push(member.id.clone());
        }
        answers.sort_by_key(|answer| std::cmp::Reverse((answer.result.succeeded, answer.members.len())));
        Self { id: status.id.clone(), answers }
    }

    pub fn render(&self) -> String {
        let render =
            |Answer { members, result: CommandResult { succeeded, message, stdout, stderr } }: &Answer| {
                let count = if members.len() > 1 { format!(" ({})", members.len()) } else { String::new() };
                let trouble = if *succeeded { String::new() } else { format!(": {message}") };
                let heading = sanitize(&format!("{}{count}{trouble}", members.join(", "))).into_owned();
                let lines =
                    stdout.lines().chain(stderr.lines()).map(|line| format!("  {}\n", sanitize(line)));
                format!("{}\n{}", console::style(heading).bold(), String::from_iter(lines))
            };
        self.answers.iter().map(render).collect()
    }
}
