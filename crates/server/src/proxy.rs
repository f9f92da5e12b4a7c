//! Every route that is not our own: who answers it.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use clotho_app::App;

use crate::error::ApiError;
use crate::health::Unrecorded;
use crate::local::Local;
use crate::upstream::Upstream;

pub(crate) struct Proxy {
    pub app: Arc<App>,
    pub upstream: Option<Upstream>,
    pub local: Local,
    /// As given to `--model`.
    pub model: Option<String>,
    pub unrecorded: Unrecorded,
}

pub(crate) async fn answer(State(proxy): State<Arc<Proxy>>, request: Request) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    if let Some(upstream) = &proxy.upstream {
        upstream.refuse_loop(&head.headers)?;
        let body = (!body.is_end_stream()).then(|| reqwest::Body::wrap_stream(body.into_data_stream()));
        proxy.unrecorded.count(&head.method, head.uri.path());
        return upstream.send(&head, body).await;
    }
    let body = axum::body::to_bytes(body, 64 << 20)
        .await
        .map_err(|error| ApiError::bad_request(error.to_string()))?;
    match head.uri.path() {
        "/v1/chat/completions" => proxy.local.chat(body).await,
        "/v1/completions" => proxy.local.complete(body).await,
        _ => Err(ApiError::new(StatusCode::NOT_FOUND, "no such route")),
    }
}
