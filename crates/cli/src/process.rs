//! `clotho env process` and `clotho env evaluate`.

use clap::Subcommand;
use clotho_app::{App, AppError};

use crate::Output;

#[derive(Subcommand)]
pub enum ProcessCommand {
    Process,
}

impl ProcessCommand {
    pub fn run(self, _: &App) -> Result<Output, AppError> {
        Err(AppError::Failed("this build cannot process an environment".into()))
    }
}
