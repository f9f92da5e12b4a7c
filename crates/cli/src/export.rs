//! `clotho export`.

use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError};

use crate::Output;

/// Write trajectories as training data
#[derive(Args)]
pub struct Export {}

impl Export {
    pub fn run(self, _app: &Arc<App>) -> Result<Output, AppError> {
        Err(AppError::Failed("`export` is not built yet".into()))
    }
}
