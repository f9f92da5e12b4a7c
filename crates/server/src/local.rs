//! OpenAI's API, answered by the local engine.

use std::sync::Arc;

use axum::response::Response;
use bytes::Bytes;
use clotho_app::{App, AppError};
use serde_json::Value;

use crate::error::ApiError;

pub struct Local;

impl Local {
    /// Loads `model`, if there is one, before it returns.
    pub fn open(_app: &Arc<App>, _options: &clotho_app::serving::Options) -> Result<Self, AppError> {
        Ok(Self)
    }

    /// Whether a request that names this model is ours, and not the upstream's.
    pub fn serves(&self, _model: &str) -> bool {
        false
    }

    /// The entries of `/v1/models`.
    pub fn models(&self) -> Vec<Value> {
        Vec::new()
    }

    pub async fn chat(&self, _body: Bytes) -> Result<Response, ApiError> {
        Err(ApiError::bad_request("not built yet"))
    }

    pub async fn complete(&self, _body: Bytes) -> Result<Response, ApiError> {
        Err(ApiError::bad_request("not built yet"))
    }
}
