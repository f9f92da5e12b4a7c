//! The web page: the files of `web/`, and under `/ui/api` the JSON that they read and write. That
//! JSON is internal, and changes with the page.

mod api;
mod improving;
mod markdown;
mod reading;

use std::sync::Arc;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::map_response;
use axum::response::{Html, Response};
use axum::routing::get;
use clotho_app::App;

use crate::body::limited;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../web/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = embed![
    "advice.js",
    "api.js",
    "completion.js",
    "desk.js",
    "dom.js",
    "icon.svg",
    "keys.js",
    "main.js",
    "notices.js",
    "sheet.js",
    "status.js",
    "style/base.css",
    "style/transcript.css",
    "style/views.css",
    "transcript.js",
    "turnstile.js",
    "views/chat.js",
    "views/compare.js",
    "views/evals.js",
    "views/improve.js",
    "views/inbox.js",
    "views/judges.js",
    "views/runs.js",
    "views/trajectories.js",
    "views/trajectory.js",
    "words.js",
];

const HEADERS: [(&str, &str); 5] = [
    // Should markup ever get through, it could neither run nor load anything.
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "no-referrer"),
    // What is forgotten must not live on in the browser's cache.
    ("cache-control", "no-store"),
];

pub fn routes(app: Arc<App>) -> Router {
    let page = Router::new().route("/", get(Html(include_str!("../web/index.html"))));
    let page = ASSETS.iter().fold(page, |page, &(name, text)| {
        page.route(&format!("/ui/{name}"), get(([(CONTENT_TYPE, media_type(name))], text)))
    });
    page.nest("/ui/api", limited(api::routes(Arc::clone(&app)).merge(improving::routes(app))))
        .route_layer(map_response(protect))
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
