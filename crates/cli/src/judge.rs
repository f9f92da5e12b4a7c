//! `clotho judge`.

use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError};

use crate::Output;

/// Rate trajectories with rules or a model
#[derive(Args)]
pub struct Judge {}

impl Judge {
    pub fn run(self, _app: &Arc<App>) -> Result<Output, AppError> {
        Err(AppError::Failed("`judge` is not built yet".into()))
    }
}
