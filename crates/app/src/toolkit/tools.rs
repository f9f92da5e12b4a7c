//! Each tool's name, description and arguments. The first ten are those that Hermes had.

use std::sync::Arc;

use clotho_agent::tools::Tool;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Bench, Reply};
use crate::Event;

const RATING: (&str, &str) = ("rating", "good|bad|unrated");

#[derive(Deserialize)]
pub(super) struct Nothing {}

#[derive(Deserialize)]
pub(super) struct Named {
    pub name: String,
}

pub(super) fn all(bench: &Bench) -> Vec<Tool> {
    let (name, run_id) = (&[("name*", "string")], &[("run_id*", "string")]);
    vec![
        tool(bench, "rl_list_environments", "List the tasks that a model can be trained on.", &[], Bench::list_environments).reading(),
        tool(bench, "rl_select_environment", "Choose the environment to test and train on. This resets the config.", name, Bench::select),
        tool(bench, "rl_get_current_config", "Show the fields that you may edit, and those that the owner has locked.", &[], Bench::config).reading(),
        tool(bench, "rl_edit_config", "Set one configurable field. Null restores its default.", &[("field*", "string"), ("value*", "any")], Bench::edit),
        tool(bench, "rl_start_training", "Start GRPO on the selected environment, in the background. Run rl_test_inference first.", &[], Bench::start),
        tool(bench, "rl_check_status", "Show a run's progress, and when it should finish. A running job may be checked only every so often.", run_id, Bench::status).reading(),
        tool(bench, "rl_stop_training", "Stop a run, and save a checkpoint.", run_id, Bench::stop),
        tool(bench, "rl_get_results", "Show a run's held-out scores before and after, its adapter and its history.", run_id, Bench::results).reading(),
        tool(bench, "rl_list_runs", "List runs, newest first.", &[], Bench::list_runs).reading(),
        tool(
            bench,
            "rl_test_inference",
            "Score rollouts of the selected environment without training: num_steps (3) items, group_size (16) times each. \
             `models` may name adapters, or run ids for their current policy.",
            &[("num_steps", "integer"), ("group_size", "integer"), ("models", "strings")],
            Bench::test,
        ),
        tool(bench, "rl_wait_for_run", "Wait a while for a run to end, and say whether it has.", run_id, Bench::wait).reading(),
        tool(bench, "rl_read_environment", "Show the source of an environment.", name, Bench::read_environment).reading(),
        tool(
            bench,
            "rl_scaffold_environment",
            "Write an environment in YAML, or with `python` a class. Without `content`, an example to start from is written and shown.",
            &[("name*", "string"), ("python", "boolean"), ("content", "string")],
            Bench::scaffold,
        ),
        tool(bench, "rl_check_environment", "Load an environment and show a few scored replies of the local model.", name, Bench::check_environment),
        tool(
            bench,
            "rl_preview_dataset",
            "Show the first training rows of an environment, of a hub dataset (owner/name), or of the ratings as sft, dpo or kto.",
            &[("source*", "string"), ("limit", "integer")],
            Bench::preview,
        ),
        tool(
            bench,
            "rl_search_trajectories",
            "Find recorded conversations, the latest first. `search` takes words or \"a phrase\".",
            &[("search", "string"), RATING, ("model", "string"), ("tag", "string"), ("limit", "integer")],
            Bench::search,
        )
        .reading(),
        tool(bench, "rl_read_trajectory", "Show a conversation with its turns and ratings.", &[("id*", "string")], Bench::read_trajectory).reading(),
        tool(
            bench,
            "rl_rate_trajectory",
            "Rate a conversation or a turn. `correction` is what the reply should have said. It is marked as an agent's rating.",
            &[("id*", "string"), ("rating*", "good|bad"), ("note", "string"), ("correction", "string")],
            Bench::rate,
        ),
        tool(bench, "rl_export_dataset", "Write recorded conversations as training data.", &[("format*", "sharegpt|openai|sft|dpo|kto"), RATING], Bench::export_dataset),
        tool(bench, "rl_list_adapters", "List trained adapters, and which is live.", &[], Bench::list_adapters).reading(),
        tool(
            bench,
            "rl_export_adapter",
            "Write an adapter for transformers, llama.cpp or Ollama.",
            &[("adapter*", "string"), ("format*", "peft|merged|gguf|gguf-lora|ollama")],
            Bench::export_adapter,
        ),
        tool(
            bench,
            "rl_improve",
            "Train on new ratings, and promote the result if it proves better. Call it again while `running` is true.",
            &[("dry_run", "boolean")],
            Bench::improve,
        ),
        tool(
            bench,
            "rl_promote_adapter",
            "Make an adapter live if it beats the live model on held-out items: those of `environment`, or else rated conversations.",
            &[("adapter*", "string"), ("environment", "string"), ("force", "boolean")],
            Bench::promote,
        ),
        tool(bench, "rl_rollback", "Undo the latest promotion.", &[], Bench::rollback),
    ]
}

/// This is the only way out for a reply, so no key leaves in one.
fn tool<A: DeserializeOwned + 'static>(
    bench: &Bench,
    name: &'static str,
    description: &str,
    parameters: &[(&str, &str)],
    act: fn(&Bench, A) -> Reply,
) -> Tool {
    let bench = bench.clone();
    Tool::new(["rl", name, description], parameters, move |_, arguments| {
        let bench = Bench { app: Arc::new(bench.app.refreshed()), ..bench.clone() };
        bench.app.tell(Event::Notice(&format!("→ {name}")));
        Ok(bench.app.redacted_json(&act(&bench, arguments).unwrap_or_else(|refusal| json!(refusal))))
    })
}
