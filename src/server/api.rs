//! The API's routes and their handlers.

use std::{sync::LazyLock, time::Duration};

use axum::{Json, http::StatusCode};
use futures_util::{StreamExt, TryStreamExt, stream};
use rollbook_workflows::{
    permits::Freeze,
    run::{Line, Plan, RollbackPlan, Status, Verb},
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    openapi,
    route::{ApiRequest, EventStream, NoInput, OpenMetrics, Route},
    tokens::{
        Caller,
        Role::{Operate, Read, Run, Submit},
    },
};
use crate::{
    error::Error,
    limits::{HEALTH_TIMEOUT, LONGEST_WAIT},
    operations::{
        Accepted, Action, BudgetRecord, CommandNews, Draft, FreezeProposal, FreezeSet, Graph, HistoryPage,
        HistoryQuery, LogQuery, MemberQuery, MemberRecord, Order, Outcome, PermitProposal, PermitRelease,
        ProgressUpdate, Proposal, Receipt, Rerun, RollbackQuery, RunPage, RunQuery, Runbook, StatusQuery,
        StepLog, Submitted, Unfreeze, Validated, WatchQuery, is_id,
    },
};

type JsonResult<T> = Result<Json<T>, Error>;

const KEY: &str = "Idempotency-Key";
const KEY_MEANING: &str = "Used as `id` if the body has none. A key that cannot be an id is hashed into one.";
const PREFER: &str = "Prefer";
const PREFER_MEANING: &str = "With `wait=SECONDS` the answer has `state`, and comes once the run has ended, \
    is paused or needs a person, or after that time. The longest wait is an hour.";
const LAST_EVENT: &str = "Last-Event-ID";
const LAST_EVENT_MEANING: &str = "The `id` of the last event that arrived. It overrides `after`.";

const ACTIONS: [(Action, &str); 9] = [
    (Action::Pause, "Start no new step or member until the run is resumed"),
    (Action::Resume, "End a pause, or have the run check again for what it lacks"),
    (Action::Cancel, "Stop a run, and release its holds"),
    (Action::Rollback, "Undo a run in reverse order"),
    (Action::Release, "Release a hold that is still in force"),
    (Action::Answer(Verb::Approve), "Approve what a run is asking to do"),
    (Action::Answer(Verb::Reject), "Reject what a run is asking to do"),
    (Action::Answer(Verb::Retry), "Try again after a failure or an unknown outcome"),
    (Action::Answer(Verb::Skip), "Give up on a member, or with `step` continue past a step"),
];

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    let mut routes = vec![
        Route::new("GET /healthz", None, "health", "Say whether the server can reach its store", health),
        Route::new("GET /metrics", Read, "metrics", "Show the metrics, for Prometheus", metrics),
        Route::new("GET /api/v1/me", Read, "me", "Show the token's name and role", me),
        Route::new("GET /api/v1/openapi.json", Read, "openapi", "Show this document", document),
        Route::new("POST /api/v1/validate", Read, "validate", "Check a definition, contacting nothing", validate),
        Route::new("POST /api/v1/graph", Read, "graph_definition", "Show a definition's steps", graph_definition),
        Route::new("GET /api/v1/runbooks", Read, "runbooks", "List the runbooks, with their params", runbooks),
        Route::new("POST /api/v1/plan", Run, "plan", "Show what a run would do, changing nothing", plan),
        Route::new("POST /api/v1/destroy", Submit, "destroy", "Remove what a group, a sync or a provisioning run owns", destroy)
            .with_header(KEY, KEY_MEANING).with_header(PREFER, PREFER_MEANING),
        Route::new("POST /api/v1/runs", Run, "submit", "Store a run, and start it", submit)
            .with_header(KEY, KEY_MEANING).with_header(PREFER, PREFER_MEANING),
        Route::new("POST /api/v1/runs/{run}/rerun", Submit, "rerun", "Start a new run of an ended run's definition", rerun),
        Route::new("GET /api/v1/runs", Read, "list", "List runs, newest first", list),
        Route::new("GET /api/v1/runs/{run}", Read, "status", "Show a run, now or as it was", status),
        Route::new("GET /api/v1/runs/{run}/history", Read, "history", "Show a page of a run's events", history),
        Route::new("GET /api/v1/runs/{run}/events", Read, "events", "Stream a run's events to its end", events)
            .with_header(LAST_EVENT, LAST_EVENT_MEANING),
        Route::new("GET /api/v1/runs/{run}/progress", Read, "progress", "Stream what `wait` shows", progress)
            .with_header(LAST_EVENT, LAST_EVENT_MEANING),
        Route::new("GET /api/v1/runs/{run}/logs", Read, "logs", "Show a step's output", logs),
        Route::new("GET /api/v1/runs/{run}/graph", Read, "graph", "Show a run's steps", graph),
        Route::new("GET /api/v1/runs/{run}/rollback", Read, "rollback_plan", "Say what a rollback would do", rollback_plan),
        Route::new("GET /api/v1/members", Read, "members", "Show members across all runs", members),
        Route::new("GET /api/v1/budgets", Read, "budgets", "List the standing budgets that are in force", budgets),
        Route::new("GET /api/v1/freezes", Read, "freezes", "List the freezes that are in force", freezes),
        Route::new("POST /api/v1/permits", Operate, "acquire_permits", "Take permits for work by hand", acquire)
            .with_fields(&["members", "scope", "wait", "confirm", "program", "under", "break_freeze", "reason"]),
        Route::new("POST /api/v1/permits/release", Operate, "release_permits", "Give permits back", release_permits),
        Route::new("POST /api/v1/runs/{run}/command", Operate, "report_command", "Say that the command under a run's permits is running, or has ended", report_command),
        Route::new("POST /api/v1/freeze", Operate, "freeze", "Start no new run or member", freeze),
        Route::new("POST /api/v1/unfreeze", Submit, "unfreeze", "Lift a freeze", unfreeze),
    ];
    routes.extend(ACTIONS.map(|(action, summary)| {
        let control = move |request: ApiRequest, order: Order| async move {
            // A name is resolved once, so that the order goes to the very run that was checked.
            let (service, run) = (&request.app.service, request.app.service.find(&request.run).await?.id);
            request.caller()?.check_order(service, &run, action, &order).await?;
            service.control(&run.0, action, order, request.who()).await.map(Json)
        };
        let line = format!("POST /api/v1/runs/{{run}}/{}", action.name());
        Route::new(&line, action.role(), action.name(), summary, control).with_fields(action.fields())
    }));
    routes
}

/// A server that can do its work.
#[derive(Serialize, JsonSchema)]
struct Health {
    /// Always `ok`.
    status: &'static str,
}

/// This route needs no token, so the error does not say where the store is or what is wrong with it.
async fn health(request: ApiRequest, _: NoInput) -> JsonResult<Health> {
    match tokio::time::timeout(HEALTH_TIMEOUT, request.app.service.store().cell("health")).await {
        Ok(Ok(_)) => Ok(Json(Health { status: "ok" })),
        _ => Err(Error::Server("the store does not answer".into())),
    }
}

async fn metrics(request: ApiRequest, _: NoInput) -> Result<OpenMetrics, Error> {
    request.app.metrics.scrape(&request.app.service).await.map(OpenMetrics)
}

async fn me(request: ApiRequest, _: NoInput) -> JsonResult<Caller> {
    request.caller().cloned().map(Json)
}

async fn document(_: ApiRequest, _: NoInput) -> JsonResult<&'static Value> {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| openapi::document(&routes()));
    Ok(Json(&DOCUMENT))
}

async fn runbooks(request: ApiRequest, _: NoInput) -> JsonResult<Vec<Runbook>> {
    let (caller, runbooks) = (request.caller()?, request.app.runbooks.borrow().clone());
    Ok(Json(runbooks.list().filter(|runbook| caller.may_use(&runbook.name)).cloned().collect()))
}

/// Loads the runbook that a proposal names, or else has `read` load the files that it carries. That is done on a
/// blocking thread, so that it does not delay the threads that drive runs.
async fn load(
    request: &ApiRequest,
    proposal: Proposal,
    read: fn(Proposal) -> Result<Draft, Error>,
) -> Result<Draft, Error> {
    let permit = request.app.loads.clone().acquire_owned().await;
    let runbooks = request.app.runbooks.borrow().clone();
    let reading = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        match proposal.runbook.clone() {
            Some(name) => runbooks.draft(&name, proposal),
            None => read(proposal),
        }
    });
    reading.await.map_err(std::io::Error::other)?
}

/// Loads a definition only to show something of it.
async fn examine<T: Send + 'static>(
    request: &ApiRequest,
    proposal: Proposal,
    show: fn(&Draft) -> T,
) -> JsonResult<T> {
    // A runbook is the server's own file, and may include others, so only those who may start it may have it read.
    if proposal.runbook.is_some() {
        request.caller()?.require(Run, "a runbook")?;
        request.caller()?.check_proposal(&proposal)?;
    }
    let draft = load(request, proposal, Proposal::examine).await?;
    Ok(Json(tokio::task::spawn_blocking(move || show(&draft)).await.map_err(std::io::Error::other)?))
}

async fn validate(request: ApiRequest, proposal: Proposal) -> JsonResult<Validated> {
    examine(&request, proposal, |draft| Validated::of(&draft.submission.definition)).await
}

async fn graph_definition(request: ApiRequest, proposal: Proposal) -> JsonResult<Graph> {
    examine(&request, proposal, |draft| Graph::of(&draft.submission)).await
}

async fn plan(request: ApiRequest, proposal: Proposal) -> JsonResult<Plan> {
    request.caller()?.check_proposal(&proposal)?;
    request.app.service.plan(&load(&request, proposal, Proposal::unpack).await?).await.map(Json)
}

async fn destroy(request: ApiRequest, proposal: Proposal) -> Result<(StatusCode, Json<Accepted>), Error> {
    submit(request, Proposal { destroy: true, ..proposal }).await
}

async fn submit(request: ApiRequest, mut proposal: Proposal) -> Result<(StatusCode, Json<Accepted>), Error> {
    request.caller()?.check_proposal(&proposal)?;
    let is_named = proposal.id.is_some();
    proposal.id = proposal.id.or_else(|| id_for(request.header(KEY)?.trim_matches('"')));
    let mut draft = load(&request, proposal, Proposal::unpack).await?;
    // There is only one schedule of each name, so a schedule needs no idempotency key.
    if draft.is_for_schedule() && !is_named {
        draft.proposal.id = None;
    }
    request.caller()?.check_draft(&request.app.service, &draft).await?;
    let Submitted { mut accepted, session } = request.app.service.submit(&draft, request.who()).await?;
    drop(draft);
    let settled = session.map(|session| request.app.supervisor.drive(session));
    if let Some(limit) = request.header(PREFER).as_deref().and_then(preferred_wait) {
        let rest = request.app.supervisor.await_settled(&accepted.id, settled, limit);
        // The run exists even if the wait fails, and an error would invite the client to submit it again.
        accepted.state = request.disconnected.run_until_cancelled(rest).await.and_then(Result::ok);
    }
    Ok(answer_for(accepted))
}

async fn rerun(request: ApiRequest, rerun: Rerun) -> Result<(StatusCode, Json<Accepted>), Error> {
    let Submitted { accepted, session } =
        request.app.service.rerun(&request.run, rerun, request.who()).await?;
    drop(session.map(|session| request.app.supervisor.drive(session)));
    Ok(answer_for(accepted))
}

fn answer_for(accepted: Accepted) -> (StatusCode, Json<Accepted>) {
    (if accepted.outcome == Outcome::Created { StatusCode::CREATED } else { StatusCode::OK }, Json(accepted))
}

/// Parses `Prefer: wait=SECONDS`. As RFC 7240 requires, a preference that is not understood is ignored.
fn preferred_wait(preferences: &str) -> Option<Duration> {
    let mut pairs = preferences.split([',', ';']).filter_map(|preference| preference.split_once('='));
    let (_, seconds) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    Some(Duration::from_secs(seconds.trim().trim_matches('"').parse().ok()?).min(LONGEST_WAIT))
}

fn id_for(key: &str) -> Option<String> {
    if key.is_empty() {
        return None;
    }
    let hash: String = Sha256::digest(key).iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    Some(if is_id(key) { key.to_owned() } else { format!("key-{hash}") })
}

async fn list(request: ApiRequest, query: RunQuery) -> JsonResult<RunPage> {
    request.app.service.runs(&query).await.map(Json)
}

async fn status(request: ApiRequest, StatusQuery { at, member }: StatusQuery) -> JsonResult<Status> {
    let at = at.map(|at| at.parse()).transpose();
    let at = at.map_err(|_| Error::Usage("`at` is neither an event's number nor an RFC 3339 time".into()))?;
    request.app.service.status_for(&request.run, at, member.as_deref()).await.map(Json)
}

async fn history(request: ApiRequest, query: HistoryQuery) -> JsonResult<HistoryPage> {
    request.app.service.history(&request.run, &query).await.map(Json)
}

fn resumed(request: &ApiRequest, after: Option<u64>) -> Result<Option<u64>, Error> {
    let last = request.header(LAST_EVENT).filter(|id| !id.is_empty()).map(|id| id.parse()).transpose();
    Ok(last.map_err(|_| Error::Usage(format!("{LAST_EVENT} must be an event's number")))?.or(after))
}

async fn events(request: ApiRequest, query: HistoryQuery) -> Result<EventStream<Line>, Error> {
    let (service, limit) = (&request.app.service, query.limit.unwrap_or(usize::MAX));
    let cursor =
        service.cursor(service.find(&request.run).await?.id, resumed(&request, query.after)?.unwrap_or(0));
    let pages = stream::try_unfold((cursor, query), async |(mut cursor, query)| {
        let entries = cursor.next(true).await?;
        if entries.is_empty() {
            return Ok(None);
        }
        let matching = entries.iter().filter(|entry| query.admits(entry));
        let lines: Vec<_> =
            matching.map(|entry| Ok((entry.seq, json!(Line::full(entry)).to_string()))).collect();
        Ok::<_, Error>(Some((stream::iter(lines), (cursor, query))))
    });
    Ok(EventStream::new(pages.try_flatten().take(limit).boxed()))
}

async fn progress(request: ApiRequest, query: WatchQuery) -> Result<EventStream<ProgressUpdate>, Error> {
    let watch = request.app.service.watch(&request.run, resumed(&request, query.after)?).await?;
    let updates = stream::try_unfold(watch, async |mut watch| {
        Ok(watch.next().await?.map(|update| ((update.seq, json!(update).to_string()), watch)))
    });
    Ok(EventStream::new(updates.boxed()))
}

async fn logs(request: ApiRequest, query: LogQuery) -> JsonResult<Vec<StepLog>> {
    request.app.service.logs(&request.run, &query).await.map(Json)
}

async fn graph(request: ApiRequest, _: NoInput) -> JsonResult<Graph> {
    request.app.service.graph(&request.run).await.map(Json)
}

async fn rollback_plan(request: ApiRequest, query: RollbackQuery) -> JsonResult<RollbackPlan> {
    request.app.service.rollback_plan(&request.run, &query).await.map(Json)
}

async fn members(request: ApiRequest, query: MemberQuery) -> JsonResult<Vec<MemberRecord>> {
    request.app.service.members(&query).await.map(Json)
}

async fn budgets(request: ApiRequest, _: NoInput) -> JsonResult<Vec<BudgetRecord>> {
    request.app.service.budgets().await.map(Json)
}

async fn freezes(request: ApiRequest, _: NoInput) -> JsonResult<Vec<Freeze>> {
    request.app.service.freezes().await.map(Json)
}

async fn acquire(
    request: ApiRequest,
    proposal: PermitProposal,
) -> Result<(StatusCode, Json<Accepted>), Error> {
    if proposal.break_freeze {
        request.caller()?.require(Submit, "`break_freeze`")?;
    }
    let Submitted { accepted, session } = request.app.service.acquire(proposal, request.who()).await?;
    drop(session.map(|session| request.app.supervisor.drive(session)));
    Ok((StatusCode::CREATED, Json(accepted)))
}

async fn release_permits(request: ApiRequest, release: PermitRelease) -> JsonResult<Vec<Receipt>> {
    request.app.service.release_permits(release, request.who()).await.map(Json)
}

async fn report_command(request: ApiRequest, news: CommandNews) -> JsonResult<Receipt> {
    request.app.service.report_command(&request.run, news, request.who()).await.map(Json)
}

async fn freeze(
    request: ApiRequest,
    proposal: FreezeProposal,
) -> Result<(StatusCode, Json<FreezeSet>), Error> {
    Ok((StatusCode::CREATED, Json(request.app.service.freeze(proposal, request.who()).await?)))
}

async fn unfreeze(request: ApiRequest, unfreeze: Unfreeze) -> JsonResult<Vec<Receipt>> {
    request.app.service.unfreeze(unfreeze, request.who()).await.map(Json)
}
