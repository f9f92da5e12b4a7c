//! `clotho export`.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::Args;
use clotho_app::exporting::{Exported, Format, Request};
use clotho_app::{App, AppError};
use serde_json::Value;

use crate::filter::Filters;
use crate::report::{count, printable};
use crate::{Output, output, progress};

/// Write trajectories as training data
#[derive(Args)]
#[command(after_help = "Examples:\n  clotho export --format openai --rating good --output good.jsonl\n  \
        clotho export --format dpo --output pairs.parquet")]
pub struct Export {
    /// sharegpt, openai, dpo or kto
    #[arg(long)]
    format: Format,
    /// A .jsonl or .parquet file, or - for standard output
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[arg(from_global)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Export {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let file = (self.output.as_os_str() != "-").then_some(self.output);
        let request = Request { format: self.format, output: file, filter: self.filters.into() };
        if request.output.is_some() {
            return Ok(output(&app.export(&request)?, exported));
        } else if self.json {
            return Err(AppError::Input(
                "--json and `--output -` both need standard output; name a file".into(),
            ));
        }
        match app.export(&request) {
            // The reader, such as `head`, has all that it wants.
            Err(AppError::Io { source, .. }) if source.kind() == ErrorKind::BrokenPipe => {}
            outcome => progress::say(exported(&outcome?).trim_end()),
        }
        Ok(Output { json: Value::Null, text: String::new(), status: 0 })
    }
}

fn exported(Exported { output, rows, left_out, .. }: &Exported) -> String {
    let place = printable(output.as_deref().unwrap_or("standard output"));
    let left_out = left_out.reasons().map(|reasons| format!(" Left out {reasons}.")).unwrap_or_default();
    format!("Wrote {} to {place}.{left_out}\n", count(*rows, "row"))
}
