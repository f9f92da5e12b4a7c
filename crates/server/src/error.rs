//! Errors in OpenAI's shape, which the page reads too.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use clotho_app::AppError;
use serde_json::json;

#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    /// The cause and the cure.
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl From<AppError> for ApiError {
    fn from(error: AppError) -> Self {
        let status = match &error {
            error if error.is_missing() => StatusCode::NOT_FOUND,
            error if error.is_input() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let kind = if self.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        let error = json!({ "message": self.message, "type": kind, "param": null, "code": null });
        (self.status, Json(json!({ "error": error }))).into_response()
    }
}
