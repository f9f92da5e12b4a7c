//! The dataset card, which is a repository's README on the hub. It is meant to be shared, so it has no path.

use serde_json::json;

use super::schema::Kind;
use super::{FileFormat, Format};

pub struct Card<'a> {
    pub title: &'a str,
    pub format: Format,
    pub file_format: FileFormat,
    /// The names of the data files, which lie beside the card.
    pub files: &'a [String],
    pub rows: usize,
    /// Where it is pushed, if it is.
    pub repo: Option<&'a str>,
    /// How it was made.
    pub facts: &'a [(&'a str, String)],
}

impl Card<'_> {
    pub fn write(&self) -> String {
        let Self { title, format, file_format, files, rows, repo, facts } = *self;
        let patterns = json!(Vec::from_iter(files.iter().map(|name| literally(name))));
        let source = match (repo, file_format) {
            (Some(repo), _) => json!(repo).to_string(),
            (None, FileFormat::Jsonl) => format!("\"json\", data_files={patterns}"),
            (None, table) => format!("\"{table}\", data_files={patterns}"),
        };
        let facts =
            String::from_iter(facts.iter().map(|(label, fact)| format!("- {label}: {}\n", code(fact))));
        let columns =
            format.columns().into_iter().map(|(name, kind)| format!("| `{name}` | {} |\n", spell(&kind)));
        let schema = match file_format {
            FileFormat::Jsonl => String::new(),
            _ => format!(
                "\n## Columns\n\nA column that does not apply to a row is null. Tools, arguments and other \
                 values whose shape varies are JSON text.\n\n| Column | Type |\n|---|---|\n{}",
                String::from_iter(columns)
            ),
        };
        format!(
            "---\npretty_name: {}\ntask_categories: [text-generation]\ntags: [clotho, {}]\n\
             size_categories: [\"{}\"]\nconfigs:\n- config_name: default\n  data_files:\n  - split: train\n    \
             path: {patterns}\n---\n\n# {}\n\n{}\n\n- Rows: {rows}\n{facts}- Written by: Clotho {}\n\n\
             Secrets that Clotho recognised read `[REDACTED]`. Names and other personal details are not \
             looked for.\n\n```python\nfrom datasets import load_dataset\n\n\
             rows = load_dataset({source}, split=\"train\")\n```\n{schema}",
            json!(title),
            json!(format),
            size_category(rows),
            code(title),
            describe(format),
            env!("CARGO_PKG_VERSION"),
        )
    }
}

fn describe(format: Format) -> &'static str {
    match format {
        Format::ShareGpt => {
            "Conversations in ShareGPT form. Thinking, tool calls and their results are tagged text in each \
             turn's `value`, as in Hermes Agent's trajectories."
        }
        Format::OpenAi => {
            "Conversations as OpenAI's chat messages. A reply with `weight: 0` is context, and not to be learnt."
        }
        Format::Sft => {
            "Replies to learn from, each with all that came before it, in TRL's conversational form."
        }
        Format::Dpo => "A chosen and a rejected reply to each prompt, in TRL's conversational form.",
        Format::Kto => {
            "Replies with a `label` that says whether they are good, in TRL's conversational form."
        }
    }
}

fn spell(kind: &Kind) -> String {
    match kind {
        Kind::Text => "string".into(),
        Kind::Flag => "bool".into(),
        Kind::Int32 => "int32".into(),
        Kind::Int64 => "int64".into(),
        Kind::Real => "float64".into(),
        Kind::List(item) => format!("list of {}", spell(item)),
        Kind::Struct(fields) => format!("`{{{}}}`", Vec::from_iter(fields.iter().map(|it| it.0)).join(", ")),
    }
}

/// As the hub spells them.
fn size_category(rows: usize) -> String {
    const BOUNDS: [&str; 7] = ["1K", "10K", "100K", "1M", "10M", "100M", "1B"];
    match (rows / 1000).checked_ilog10().map(|power| (power as usize).min(BOUNDS.len() - 2)) {
        None => "n<1K".into(),
        Some(at) => format!("{}<n<{}", BOUNDS[at], BOUNDS[at + 1]),
    }
}

/// A pattern that matches this name alone.
fn literally(name: &str) -> String {
    name.chars().map(|c| if "*?[".contains(c) { format!("[{c}]") } else { c.into() }).collect()
}

/// Markdown that means nothing more.
fn code(text: &str) -> String {
    format!("`{}`", text.replace(|c: char| c == '`' || c.is_control(), " "))
}
