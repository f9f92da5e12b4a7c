//! The web page, and the JSON that it reads and writes.

use std::sync::Arc;

use axum::Router;
use clotho_app::App;

pub fn routes(_app: Arc<App>) -> Router {
    Router::new()
}
