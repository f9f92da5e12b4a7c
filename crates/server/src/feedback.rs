//! `POST /v1/feedback`: a rating from the user's own program.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use clotho_app::{App, Feedback};
use clotho_core::{Rater, Rating, Verdict};
use clotho_remote::dialect::read_json;
use serde::Deserialize;
use serde_json::Value;

use crate::body::read_body;
use crate::error::ApiError;

const SHAPE: &str =
    r#"Send {"id": "…", "rating": "good" or "bad"}, with an optional "note" and "correction""#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    id: Value,
    rating: Verdict,
    note: Option<String>,
    correction: Option<String>,
}

/// Answers once the rating is committed.
pub(crate) async fn rate(State(app): State<Arc<App>>, body: Body) -> Result<Json<Rating>, ApiError> {
    let Given { id, rating, note, correction } = read_json(&read_body(body).await?, &mut String::new())
        .map_err(|error| ApiError::bad_request(format!("{error}. {SHAPE}")))?;
    let id = match id {
        Value::String(id) => id,
        Value::Number(id) => id.to_string(),
        _ => return Err(ApiError::bad_request(format!("`id` is neither text nor a number. {SHAPE}"))),
    };
    let feedback = Feedback { id, rating, note, correction, rater: Rater::Person("api".into()) };
    let rated = tokio::task::spawn_blocking(move || app.archive()?.rate(feedback)).await;
    Ok(Json(rated.map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))??))
}
