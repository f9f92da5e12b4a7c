//! `clotho import`.

use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError};

use crate::Output;

/// Bring in conversations from a file or from Hermes
#[derive(Args)]
pub struct Import {}

impl Import {
    pub fn run(self, _app: &Arc<App>) -> Result<Output, AppError> {
        Err(AppError::Failed("`import` is not built yet".into()))
    }
}
