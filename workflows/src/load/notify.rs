//! `notify` as users write it.

use crate::{
    definition::{Notify, Occasion},
    prelude::*,
    steps::{self, Calls, WrittenCall, WrittenHttp, one_of},
};

const ALL: [Occasion; 3] = [Occasion::Waits, Occasion::Fails, Occasion::Ends];

pub fn notify(place: Place, written: &Spanned<WrittenReceivers>) -> Result<Vec<Notify>, Problem> {
    let to_url = |url: &Text| Ok(Notify { on: ALL.into(), call: webhook(place, &Short::Text(url.clone()))? });
    let item = |one: &Spanned<Short<WrittenReceiver>>| match &one.value {
        Short::Text(url) => to_url(url),
        Short::Map(map) => receiver(place, map, one.span),
    };
    match &written.value {
        WrittenReceivers::Text(url) => Ok(vec![to_url(url)?]),
        WrittenReceivers::Map(one) => Ok(vec![receiver(place, one, written.span)?]),
        WrittenReceivers::List(many) => many.iter().map(item).collect(),
    }
}

fn receiver(place: Place, written: &WrittenReceiver, span: Span) -> Result<Notify, Problem> {
    let on = optional(&written.on, |on| match &on.value {
        WrittenOccasions::Text(one) => Ok(vec![*one]),
        WrittenOccasions::List(many) if many.is_empty() => {
            let problem = on.span.problem("this receiver would never be notified");
            Err(problem.suggest("to be notified of everything, remove `on`"))
        }
        WrittenOccasions::List(many) => Ok(many.clone()),
    })?;
    let call = match one_of("receiver", span, [steps::http(&written.http), steps::run(&written.run)])? {
        WrittenCall::Http(http) => webhook(place, http)?,
        other => Calls::default().call(place, other, None)?,
    };
    Ok(Notify { on: on.unwrap_or(ALL.into()), call })
}

fn webhook(place: Place, written: &Short<WrittenHttp>) -> Result<Call, Problem> {
    let map = if let Short::Map(map) = written { Some(map) } else { None };
    let body = map.and_then(|map| map.body.as_ref()).map(|body| body.span);
    refuse("body", body, "the notification is the body; a `run` receiver can reshape it")?;
    let request = steps::request(place, written, "POST")?;
    if request.method == "GET"
        && let Some(method) = map.and_then(|map| map.method.as_ref())
    {
        return Err(method.span.problem("a GET cannot carry a notification").suggest("remove `method`"));
    }
    Ok(Call::Http(request.into()))
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum WrittenReceivers {
    Text(Text),
    Map(Box<WrittenReceiver>),
    List(Vec<Spanned<Short<WrittenReceiver>>>),
}

/// Who hears of the run: one of `http` and `run`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename = "Receiver", deny_unknown_fields)]
pub struct WrittenReceiver {
    /// Where the notification is sent as JSON. The method is POST by default.
    pub http: Option<Spanned<Short<WrittenHttp>>>,
    /// A command that reads the notification as JSON.
    pub run: Option<Spanned<Several>>,
    /// What it hears of. By default, all three.
    pub on: Option<Spanned<WrittenOccasions>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum WrittenOccasions {
    Text(Occasion),
    List(Vec<Occasion>),
}
