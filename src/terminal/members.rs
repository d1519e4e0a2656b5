//! The output of `members`.

use rollbook_engine::Time;

use super::{columns, join_present, status::age};
use crate::operations::{MemberQuery, MemberRecord};

pub fn render(records: &[MemberRecord], query: &MemberQuery, now: Time) -> String {
    if records.is_empty() {
        let nobody = match (query.out, query.failed) {
            (false, false) if query.scope.is_some() => "No member is known in that scope.",
            (true, false) => {
                "No run or person has a member out of service. This polls no health, so a member may still be down."
            }
            (false, true) => {
                "No member's last change has failed. This leaves out `exec`: see `rollbook list`."
            }
            (true, true) => "No member is out of service after a change that failed.",
            (false, false) => "No run has changed a member yet.",
        };
        return nobody.into();
    }
    let row = |record: &MemberRecord| {
        let id = if record.scope.is_empty() {
            record.id.clone()
        } else {
            format!("{} ({})", record.id, record.scope)
        };
        let out = record
            .holder
            .as_ref()
            .zip(record.since)
            .map(|(run, since)| format!("{run}, for {}", age(since, now)));
        let holds = (!record.holds.is_empty()).then(|| format!("holds: {}", record.holds.join(", ")));
        let params = record.params.iter().flatten().map(|(name, value)| format!("{name}={value}"));
        let last = [
            record.last_state.and_then(|state| serde_json::json!(state).as_str().map(str::to_owned)),
            record.last_run.as_ref().map(|run| format!("in {run}")),
            Some(params.collect::<Vec<_>>().join(" ")).filter(|params| !params.is_empty()),
        ];
        [
            id,
            out.unwrap_or_default(),
            join_present([record.reason.clone(), holds], "; "),
            join_present(last, " "),
        ]
    };
    let heading = ["MEMBER", "OUT FOR", "WHY", "LAST CHANGE"].map(String::from);
    columns("", [heading].into_iter().chain(records.iter().map(row)))
}
