//! The model card. It is meant to be shared, so a file or a folder is given by its last name alone.

use std::path::Path;

use clotho_engine::BaseModel;
use clotho_train::Score;
use serde_json::json;

use super::{Dtype, Format, Request};
use crate::AdapterInfo;

pub fn write(adapter: &AdapterInfo, base: &BaseModel, request: &Request, dtype: Dtype) -> String {
    let AdapterInfo { name, rank, alpha, origin, .. } = adapter;
    let (library, relation) = match request.format {
        Format::Peft => ("peft", "adapter"),
        Format::Merged => ("transformers", "finetune"),
        Format::GgufLora => ("gguf", "adapter"),
        Format::Gguf | Format::Ollama => ("gguf", "finetune"),
    };
    // Only a model from the hub has a revision, and the hub accepts no other as a base.
    let lineage = match base.revision {
        Some(_) => format!("base_model: {}\nbase_model_relation: {relation}\n", json!(base.name)),
        None => String::new(),
    };
    let origin = origin.as_ref();
    let facts = [
        ("Base model", Some(code(&base.name))),
        ("Revision", base.revision.as_deref().map(code)),
        ("LoRA", Some(format!("rank {rank}, alpha {alpha}"))),
        (
            "Weights",
            Some(format!("{dtype}, {}", if relation == "adapter" { "the adapter alone" } else { "merged" })),
        ),
        ("Started from", origin.and_then(|it| it.parent.as_deref()).map(|it| code(&it.to_string_lossy()))),
        (
            "Training",
            origin.map(|it| {
                format!("{} steps of {} on {}, seed {}", it.steps, it.method, code(&it.env), it.config.seed)
            }),
        ),
        ("Before training", origin.and_then(|it| it.before.as_ref()).map(score)),
        ("After training, measured before export", origin.and_then(|it| it.after.as_ref()).map(score)),
    ];
    let facts = facts.into_iter().filter_map(|(label, fact)| Some(format!("- {label}: {}\n", fact?)));
    format!(
        "---\nlibrary_name: {library}\npipeline_tag: text-generation\n{lineage}tags: [clotho, lora]\n---\n\n\
         # {name}\n\nExported by Clotho {}. The base model's licence applies.\n\n{}\n## Use\n\n{}\n",
        env!("CARGO_PKG_VERSION"),
        String::from_iter(facts),
        usage(request.format),
    )
}

fn usage(format: Format) -> &'static str {
    match format {
        Format::Peft => {
            "```python\nfrom peft import AutoPeftModelForCausalLM\n\n\
             model = AutoPeftModelForCausalLM.from_pretrained(\"THIS_FOLDER\")\n```"
        }
        Format::Merged => {
            "```python\nfrom transformers import pipeline\n\n\
             chat = pipeline(\"text-generation\", \"THIS_FOLDER\")\n```"
        }
        Format::Gguf => "```sh\nllama-server --model THIS_FILE.gguf\n```",
        Format::GgufLora => "```sh\nllama-server --model BASE_MODEL.gguf --lora THIS_FILE.gguf\n```",
        Format::Ollama => "In this folder:\n\n```sh\nollama create my-model\nollama run my-model\n```",
    }
}

fn score(Score { n, success, low, high, .. }: &Score) -> String {
    let [success, low, high] = [success, low, high].map(|share| share * 100.0);
    format!("{success:.1}% success (95%: {low:.1} to {high:.1}) on {n} held-out items")
}

/// A hub id, or the last name of a path, as Markdown that means nothing more.
fn code(name: &str) -> String {
    let path = Path::new(name);
    let name = if path.is_absolute() { path.file_name().unwrap_or_default() } else { path.as_os_str() };
    format!("`{}`", name.to_string_lossy().replace(|c: char| c == '`' || c.is_control(), " "))
}
