//! `serve`, its API, and the commands that go through it.

mod access;
mod api;
mod clients;
mod commands;
mod metrics;
mod runbooks;
mod supervision;

const GATED: &str =
    "kind: workflow\nsteps: [{run: act before}, {name: gate, approve: Go on?}, {run: act after}]";
const NAP: &str = "kind: workflow\nsteps: [{name: nap, sleep: 1ms}]";
const SLEEP: &str = "kind: workflow\nsteps: [{name: nap, sleep: 10d}]";

const TOKENS: &str = "
    # Name, role, token.
    viewer  read     read-0123456789abcdef
    job     run      run-0123456789abcdef
    oncall  operate  operate-0123456789abcdef
    ci      submit   submit-0123456789abcdef
    ";

/// The token in [`TOKENS`] with this role.
fn token(role: &str) -> String {
    format!("{role}-0123456789abcdef")
}
