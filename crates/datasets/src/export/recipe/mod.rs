//! Configs and scripts with which other trainers learn from an export.

use std::str::FromStr;

use serde::Serialize;
use serde_json::{Value, json};

use super::{FileFormat, Format};
use crate::examples::Unfit;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Trainer {
    Axolotl,
    Unsloth,
    Trl,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    pub trainer: Trainer,
    pub base_model: String,
    pub rank: u32,
    pub alpha: u32,
    pub max_length: u32,
    pub lr: f64,
    pub epochs: u32,
    /// QLoRA, and not plain LoRA.
    pub four_bit: bool,
}

impl Recipe {
    /// The form in which this trainer reads what `asked` holds. Conversations are for supervised training.
    pub fn format(&self, asked: Option<Format>) -> Result<Format, &'static str> {
        match (self.trainer, asked) {
            (Trainer::Axolotl, Some(Format::Dpo | Format::Kto)) => Err(
                "the Axolotl recipe is for supervised training; for DPO or KTO, use --recipe trl or unsloth",
            ),
            (Trainer::Axolotl, _) => Ok(Format::OpenAi),
            (_, Some(format @ (Format::Dpo | Format::Kto))) => Ok(format),
            _ => Ok(Format::Sft),
        }
    }

    /// A row of [`Recipe::format`] that any version of `datasets` loads unchanged, and that the trainer can use.
    pub fn adapt(&self, mut row: Value) -> Result<Value, Unfit> {
        row["tools"] = row["tools"].to_string().into();
        let Some(messages) = row["messages"].as_array() else { return Ok(row) };
        // Axolotl stops at arguments that do not parse.
        let mut calls = messages.iter().filter_map(|message| message["tool_calls"].as_array()).flatten();
        let parses = |call: &Value| {
            call["function"]["arguments"].as_str().is_some_and(|it| it.parse::<Value>().is_ok())
        };
        let teaches = messages.iter().any(|message| message["role"] == "assistant" && message["weight"] != 0);
        if teaches && calls.all(parses) { Ok(row) } else { Err(Unfit::Failed) }
    }

    pub fn file_name(&self) -> &'static str {
        match self.trainer {
            Trainer::Axolotl => "axolotl.yaml",
            Trainer::Unsloth => "train_unsloth.py",
            Trainer::Trl => "train_trl.py",
        }
    }

    /// What to run in the recipe's folder.
    pub fn command(&self) -> String {
        let program = if self.trainer == Trainer::Axolotl { "axolotl train" } else { "python" };
        format!("{program} {}", self.file_name())
    }

    /// For the file named `data`, which lies beside the recipe.
    pub fn write(&self, format: Format, data: &str, file_format: FileFormat) -> String {
        let script = |head: &str, model: &str| {
            [head, include_str!("rows.py.in"), model, include_str!("main.py.in")].join("\n\n")
        };
        let template = match self.trainer {
            Trainer::Axolotl => include_str!("axolotl.yaml.in").to_owned(),
            Trainer::Unsloth => {
                script(include_str!("unsloth_head.py.in"), include_str!("unsloth_model.py.in"))
            }
            Trainer::Trl => script(include_str!("trl_head.py.in"), include_str!("trl_model.py.in")),
        };
        // A JSON string is a string of YAML and of Python too, so a name stays a name.
        let slot = |name| match name {
            "model" => json!(self.base_model).to_string(),
            "data" => json!(data).to_string(),
            "builder" if file_format == FileFormat::Jsonl => "json".into(),
            "builder" => file_format.to_string(),
            "method" => format!("{format:?}").to_uppercase(),
            "rank" => self.rank.to_string(),
            "alpha" => self.alpha.to_string(),
            "max_length" => self.max_length.to_string(),
            // Without an exponent, since YAML 1.1 takes `2e-4` for text.
            "lr" => self.lr.to_string(),
            "epochs" => self.epochs.to_string(),
            // KTO's baseline pairs a prompt with another row's reply.
            "batch" => if format == Format::Kto { "2" } else { "1" }.into(),
            "four_bit" => self.four_bit.to_string(),
            "FourBit" => if self.four_bit { "True" } else { "False" }.into(),
            "adapter" => if self.four_bit { "qlora" } else { "lora" }.into(),
            other => unreachable!("no recipe has a slot named {other}"),
        };
        let pieces = template.split("@@").enumerate();
        pieces.map(|(at, piece)| if at % 2 == 1 { slot(piece) } else { piece.to_owned() }).collect()
    }
}

impl FromStr for Trainer {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.to_ascii_lowercase().as_str() {
            "axolotl" => Ok(Self::Axolotl),
            "unsloth" => Ok(Self::Unsloth),
            "trl" => Ok(Self::Trl),
            _ => Err("expected axolotl, unsloth or trl"),
        }
    }
}
