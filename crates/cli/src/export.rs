//! `clotho export`.

use std::io::ErrorKind;
use std::path::PathBuf;

use clap::{Args, value_parser};
use clotho_app::exporting::{Exported, Format, Recipe, Request, Trainer};
use clotho_app::{App, AppError};
use serde_json::Value;

use crate::args::finite;
use crate::delivery::{DeliveryFlags, delivered};
use crate::filter::Filters;
use crate::report::{count, printable};
use crate::{Output, output, progress};

/// Write trajectories as training data
#[derive(Args)]
#[command(after_help = "Examples:\n  clotho export --format openai --rating good --output good.jsonl\n  \
        clotho export --format dpo --output pairs.parquet --push me/pairs\n  \
        clotho export --recipe trl --rating good --output my-recipe")]
pub struct Export {
    /// sharegpt, openai, sft, dpo or kto
    #[arg(long, required_unless_present = "recipe")]
    format: Option<Format>,
    /// A .jsonl, .parquet or .arrow file, - for standard output, or a folder for a recipe
    #[arg(long, value_name = "PATH")]
    output: PathBuf,
    #[arg(from_global)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    delivery: DeliveryFlags,
    #[command(flatten)]
    recipe: RecipeFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Recipe")]
struct RecipeFlags {
    /// axolotl, unsloth or trl: the data as that trainer reads it, with a config or a script
    #[arg(long, value_name = "TRAINER")]
    recipe: Option<Trainer>,
    /// The model to train
    #[arg(long, value_name = "MODEL", default_value = "Qwen/Qwen3-8B", requires = "recipe")]
    base_model: String,
    /// The adapter's rank
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..), requires = "recipe")]
    rank: u32,
    /// The adapter is scaled by alpha / rank
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..), requires = "recipe")]
    alpha: u32,
    /// The trainer leaves out rows with more tokens
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = value_parser!(u32).range(1..), requires = "recipe")]
    max_length: u32,
    /// The learning rate [default: 2e-4, or 1e-5 for DPO and KTO]
    #[arg(long, value_name = "X", value_parser = rate, requires = "recipe")]
    lr: Option<f64>,
    /// Passes over the rows
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..), requires = "recipe")]
    epochs: u32,
    /// Plain LoRA, on a base model that is not quantised
    #[arg(long, requires = "recipe")]
    no_four_bit: bool,
}

impl RecipeFlags {
    fn recipe(self, format: Option<Format>) -> Option<Recipe> {
        let Self { recipe, base_model, rank, alpha, max_length, lr, epochs, no_four_bit } = self;
        let lr = lr.unwrap_or(if matches!(format, Some(Format::Dpo | Format::Kto)) { 1e-5 } else { 2e-4 });
        // The recipe is run from its own folder.
        let folder = std::fs::canonicalize(&base_model).ok().filter(|path| path.is_dir());
        let base_model = folder.map_or(base_model, |path| path.display().to_string());
        Some(Recipe {
            trainer: recipe?,
            base_model,
            rank,
            alpha,
            max_length,
            lr,
            epochs,
            four_bit: !no_four_bit,
        })
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    finite(text).and_then(|rate| if rate > 0.0 { Ok(rate) } else { Err("it must be above 0") })
}

impl Export {
    pub fn run(self, app: &App) -> Result<Output, AppError> {
        let file = (self.output.as_os_str() != "-").then_some(self.output);
        let request = Request {
            format: self.format,
            output: file,
            filter: self.filters.into(),
            recipe: self.recipe.recipe(self.format),
            delivery: self.delivery.into(),
        };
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

fn exported(done: &Exported) -> String {
    let Exported { output, rows, left_out, recipe, .. } = done;
    let place = printable(output.as_deref().unwrap_or("standard output"));
    let left_out = left_out.reasons().map(|reasons| format!(" Left out {reasons}.")).unwrap_or_default();
    let recipe = recipe
        .iter()
        .map(|it| format!("The recipe is {}. In its folder, run: {}\n", printable(&it.file), it.command));
    let more = String::from_iter(recipe) + &delivered(&done.delivered);
    format!("Wrote {} to {place}.{left_out}\n{more}", count(*rows, "row"))
}
