//! The web page's files, embedded in the program. They hold no data, so they need no token.

use axum::{
    Router,
    http::header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
    },
    response::IntoResponse,
    routing::get,
};

/// Only our own files load, nothing is sent elsewhere, and no string can be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embed {
    ($($name:literal),* $(,)?) => {
        &[("/", include_str!("index.html")), $((concat!("/page/", $name), include_str!($name))),*]
    };
}

/// Each file's path on the server, and its text.
const FILES: &[(&str, &str)] = embed![
    "address.js",
    "advice.js",
    "api.js",
    "dialog.js",
    "dom.js",
    "frame.js",
    "freezes.js",
    "icon.svg",
    "keys.js",
    "layers.js",
    "limits.js",
    "main.js",
    "members.js",
    "new-run.js",
    "pace.js",
    "parts.js",
    "plan.js",
    "run/actions.js",
    "run/approval.js",
    "run/charts.css",
    "run/details.js",
    "run/feed.js",
    "run/fleet.js",
    "run/guard-plot.js",
    "run/headline.js",
    "run/history.js",
    "run/instances.js",
    "run/run.css",
    "run/scene.js",
    "run/schedule.js",
    "run/search.js",
    "run/slider.js",
    "run/spans.js",
    "run/stream.js",
    "run/timeline.js",
    "run/view.js",
    "run/waits.js",
    "run/waves.css",
    "run/waves.js",
    "runbooks.js",
    "runs.js",
    "session.js",
    "sign-in.js",
    "step-graph.js",
    "submission.js",
    "theme.css",
    "views.css",
    "words.js",
];

/// A route for each file.
pub fn router() -> Router {
    FILES.iter().fold(Router::new(), |router, &(path, text)| {
        router.route(path, get(move || async move { respond(path, text) }))
    })
}

fn respond(path: &str, text: &'static str) -> impl IntoResponse + use<> {
    let media_type = match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, old modules must not be mixed with new ones.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}
