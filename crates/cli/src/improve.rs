//! `clotho improve`.

use std::sync::Arc;

use clap::Args;
use clotho_app::{App, AppError};

use crate::Output;

/// Train on new ratings, and promote the result if it proves better
#[derive(Args)]
pub struct Improve {}

impl Improve {
    pub fn run(self, _: &Arc<App>) -> Result<Output, AppError> {
        Err(AppError::Failed("this build cannot improve a model".into()))
    }
}
