//! What users write about runs that nobody watches.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Http;
use crate::{
    definition::{Missed, Occasion, Overlap},
    load::forms::{Several, Short, Text},
    yaml::Spanned,
};

/// When a server starts a run by itself.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Minute, hour, day of the month, month and day of the week, such as `30 2 * * Tue`.
    pub cron: Text,
    /// A zone such as `Europe/Oslo`. By default, UTC.
    pub time_zone: Option<Text>,
    /// What follows when an earlier run of this name has not finished. By default, `skip`.
    pub overlap: Option<Overlap>,
    /// What follows when times have passed with no server running. By default, `skip`.
    pub missed: Option<Missed>,
    /// How late a run may start without its time counting as missed. By default, 5m.
    pub grace: Option<Text>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Receivers {
    Text(Text),
    Map(Box<Receiver>),
    List(Vec<Spanned<Short<Receiver>>>),
}

/// Who hears of the run: one of `http` and `run`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    /// Where the notification is sent as JSON. The method is POST by default.
    pub http: Option<Spanned<Short<Http>>>,
    /// A command that reads the notification as JSON.
    pub run: Option<Spanned<Several>>,
    /// What it hears of. By default, all three.
    pub on: Option<Spanned<Occasions>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum Occasions {
    Text(Occasion),
    List(Vec<Occasion>),
}
