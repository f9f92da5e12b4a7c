//! `clotho serve`.

use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError};

use crate::Output;

/// Record an agent through a proxy or a local model, and open the page
#[derive(Args)]
pub struct Serve {}

impl Serve {
    pub fn run(self, _app: &Arc<App>) -> Result<Output, AppError> {
        Err(AppError::Failed("`serve` is not built yet".into()))
    }
}
