//! `clotho adapter`.

use std::path::PathBuf;

use clap::Subcommand;
use clotho_app::packaging::{Dtype, Format, Packaged, Request};
use clotho_app::{AdapterInfo, App, AppError};

use crate::gate::{self, Promote};
use crate::report::{count, fields, gain, printable, score, table};
use crate::{Output, output};

#[derive(Subcommand)]
pub enum AdapterCommand {
    /// List adapters, newest first
    #[command(after_help = "Example:\n  clotho adapter list")]
    List,
    /// Show an adapter's base model, scores and origin
    #[command(after_help = "Example:\n  clotho adapter show my-adapter")]
    Show {
        /// From `clotho adapter list`
        name: String,
    },
    /// Make an adapter the live one, if it beats the live model on held-out prompts
    #[command(after_help = "Examples:\n  clotho adapter promote my-adapter\n  \
            clotho adapter promote my-adapter --env tickets --guard gsm8k")]
    Promote(Box<Promote>),
    /// Undo the latest promotion
    #[command(after_help = "Example:\n  clotho adapter rollback")]
    Rollback,
    /// Load the live adapter into the gate's vLLM and SGLang targets again
    #[command(after_help = "Example:\n  clotho adapter deploy")]
    Deploy,
    /// List the gate's decisions, newest first
    #[command(after_help = "Example:\n  clotho adapter history")]
    History,
    /// Write an adapter for transformers, llama.cpp or Ollama, with a model card
    #[command(
        after_help = "Examples:\n  clotho adapter export my-adapter --format ollama --output my-model\n  \
            clotho adapter export my-adapter --format gguf --dtype q8_0 --output my-model.gguf"
    )]
    Export {
        /// An adapter's name, or a tinker:// path to download
        name: String,
        /// peft, merged or ollama (a folder); gguf or gguf-lora (a file)
        #[arg(long)]
        format: Format,
        /// The file or folder to create
        #[arg(long, value_name = "PATH")]
        output: PathBuf,
        /// The type of merged weights: f16, bf16, f32 or, in GGUF, q8_0 [default: f16]
        #[arg(long)]
        dtype: Option<Dtype>,
    },
    /// Bring in a PEFT folder that was trained elsewhere
    #[command(after_help = "Example:\n  clotho adapter import outputs/checkpoint-500 --name my-adapter")]
    Import {
        /// With adapter_config.json and adapter_model.safetensors in it
        folder: PathBuf,
        /// The adapter's name [default: the folder's]
        #[arg(long)]
        name: Option<String>,
    },
    /// Delete an adapter
    #[command(after_help = "Example:\n  clotho adapter remove my-adapter")]
    Remove {
        /// From `clotho adapter list`
        name: String,
    },
}

impl AdapterCommand {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        Ok(match self {
            Self::List => output(app.adapters()?.as_slice(), adapters),
            Self::Show { name } => output(&app.adapter(&name)?, adapter),
            Self::Promote(promote) => promote.run(app)?,
            Self::Rollback => output(&app.rollback()?, gate::decision),
            Self::Deploy => output(&app.deploy()?, |live| format!("Deployed {}.\n", printable(live.model()))),
            Self::History => output(app.decisions()?.as_slice(), gate::history),
            Self::Export { name, format, output: path, dtype } => output(
                &app.export_adapter(&Request { adapter: name, format, dtype, output: path })?,
                packaged,
            ),
            Self::Import { folder, name } => output(&app.import_adapter(&folder, name.as_deref())?, adapter),
            Self::Remove { name } => {
                output(&app.remove_adapter(&name)?, |it| format!("Removed {}.\n", it.name))
            }
        })
    }
}

fn adapters(adapters: &[AdapterInfo]) -> String {
    if adapters.is_empty() {
        return "No adapters yet. Make one with `clotho train grpo tickets`.\n".into();
    }
    let row = |adapter: &AdapterInfo| {
        let gain = adapter.origin.as_ref().map(|origin| gain(&origin.before, &origin.after));
        [
            adapter.name.clone(),
            printable(&adapter.base_model),
            adapter.rank.to_string(),
            gain.unwrap_or_default(),
            if adapter.live { "live".into() } else { String::new() },
        ]
    };
    table(["adapter", "base model", "rank", "success", ""], adapters.iter().map(row))
}

fn adapter(adapter: &AdapterInfo) -> String {
    let origin = adapter.origin.as_ref();
    fields([
        ("adapter", Some(format!("{}{}", adapter.name, if adapter.live { " (live)" } else { "" }))),
        ("path", Some(adapter.path.display().to_string())),
        ("on tinker", adapter.tinker_path.as_deref().map(printable)),
        ("base model", Some(printable(&adapter.base_model))),
        ("revision", adapter.base_revision.as_deref().map(printable)),
        ("parent", origin.and_then(|it| it.parent.as_ref()).map(|parent| parent.display().to_string())),
        ("lora", Some(format!("rank {}, alpha {}", adapter.rank, adapter.alpha))),
        (
            "training",
            origin.map(|it| {
                format!("{} steps of {} on {}, seed {}", it.steps, it.method, it.env, it.config.seed)
            }),
        ),
        (
            "learned from",
            origin.map(|it| &it.learned_from).filter(|it| !it.trajectories.is_empty()).map(|it| {
                format!(
                    "{} in {}",
                    count(it.ratings.len(), "rating"),
                    count(it.trajectories.len(), "trajectory")
                )
            }),
        ),
        (
            "trained against",
            origin.and_then(|it| {
                let names = it.learned_from.reward_models.iter().map(|it| format!("model:{}", it.name));
                names.reduce(|all, next| format!("{all}, {next}"))
            }),
        ),
        ("run", origin.map(|it| it.run_id.clone())),
        ("before", origin.and_then(|it| it.before.as_ref()).map(score)),
        ("after", origin.and_then(|it| it.after.as_ref()).map(score)),
    ])
}

fn packaged(Packaged { dtype, output, card, kept, .. }: &Packaged) -> String {
    fields([
        ("written", Some(format!("{} ({dtype}), read back and checked", printable(output)))),
        ("kept", kept.map(|kept| format!("{:.1}% of the adapter's change, after rounding", kept * 100.0))),
        ("card", Some(printable(card))),
    ])
}
