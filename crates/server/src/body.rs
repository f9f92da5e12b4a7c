//! The limits on a request's body, which all routes share but Atropos's. No body is inflated here.

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::StatusCode;
use axum::middleware::map_request;
use bytes::Bytes;
use clotho_core::{MOST_VALUES, is_crowded};
use futures_util::StreamExt;

use crate::error::ApiError;
use crate::upstream::root_cause;

/// Anthropic's own limit is half of this, and Tinker's SDK sends about 5 MB at a time.
const LARGEST_BODY: usize = 64 << 20;

/// For routes that take their bodies through axum's extractors.
pub(crate) fn limited<S: Clone + Send + Sync + 'static>(routes: Router<S>) -> Router<S> {
    async fn buffer(request: Request) -> Result<Request, ApiError> {
        let (head, body) = request.into_parts();
        Ok(Request::from_parts(head, read_body(body).await?.into()))
    }
    routes.route_layer(DefaultBodyLimit::disable()).route_layer(map_request(buffer))
}

pub(crate) async fn read_body(body: Body) -> Result<Bytes, ApiError> {
    let (mut chunks, mut kept, mut size) = (body.into_data_stream(), Vec::new(), 0);
    // It reads on past the limit, as a client that is cut off while sending never sees the reason.
    while size <= 16 * LARGEST_BODY
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk
            .map_err(|error| ApiError::bad_request(format!("the body broke off: {}", root_cause(&error))))?;
        size += chunk.len();
        kept.extend((size <= LARGEST_BODY).then_some(chunk));
    }
    if size > LARGEST_BODY {
        let message =
            format!("the body is over {} MiB. Send fewer or smaller attachments", LARGEST_BODY >> 20);
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    let body: Bytes = if kept.len() == 1 { kept.swap_remove(0) } else { kept.concat().into() };
    if is_crowded(&body) {
        let message = format!("the body has over {MOST_VALUES} commas and brackets. Send less at once");
        return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(body)
}
