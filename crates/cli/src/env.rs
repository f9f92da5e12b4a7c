//! `clotho env`.

use clap::Subcommand;
use clotho_app::{App, AppError};

use crate::Output;

#[derive(Subcommand)]
pub enum EnvCommand {
    #[command(flatten)]
    Process(crate::process::ProcessCommand),
}

impl EnvCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        match self {
            Self::Process(command) => command.run(app),
        }
    }
}
