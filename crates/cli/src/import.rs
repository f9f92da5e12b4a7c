//! `clotho import`.

use std::path::PathBuf;

use clap::Args;
use clotho_app::importing::{Imported, Request};
use clotho_app::{App, AppError};

use crate::report::count;
use crate::{Output, output};

/// Bring in conversations from files or from Hermes
#[derive(Args)]
#[command(
    after_help = "Examples:\n  clotho import ~/.hermes --watch\n  clotho import chats.jsonl pairs.parquet --tag old"
)]
pub struct Import {
    /// Hermes's home, state.db or session export; or JSONL, JSON, CSV or Parquet with ShareGPT, OpenAI
    /// messages, prompt and completion (and label), or chosen and rejected
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Tool schemas in JSON, for conversations that have none
    #[arg(long, value_name = "FILE")]
    tools: Option<PathBuf>,
    /// Tag what is imported; repeat it, or use commas
    #[arg(long, value_delimiter = ',')]
    tag: Vec<String>,
    /// Import nothing if any row is broken
    #[arg(long)]
    strict: bool,
    /// Keep following Hermes's state.db until Ctrl-C
    #[arg(long)]
    watch: bool,
}

impl Import {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let Self { paths, tools, tag, strict, watch } = self;
        let tags = tag.iter().map(|tag| tag.trim().to_owned()).filter(|tag| !tag.is_empty()).collect();
        Ok(output(&app.import(&Request { paths, tools, tags, strict, watch })?, imported))
    }
}

fn imported(imported: &Imported) -> String {
    let Imported { added, grown, known, forgotten, skipped, .. } = *imported;
    if imported.read() + skipped == 0 {
        return "There were no conversations to import.\n".into();
    }
    let others = [(grown, "grown"), (known, "already known"), (forgotten, "left forgotten")];
    let others = others.iter().filter(|(n, _)| *n > 0).map(|(n, what)| format!(", {n} {what}"));
    let mut text = format!("{} added{}.", count(added, "conversation"), String::from_iter(others));
    if skipped > 0 {
        text += &format!(" Skipped {}.", count(skipped, "broken row"));
    }
    text + if added > 0 {
        "\nSee them with `clotho list`, or rate them in the page of `clotho serve`.\n"
    } else {
        "\n"
    }
}
