//! `rl_test_inference`: `env check` on each of a few models.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::fields::Selection;
use super::{Bench, Refusal, Reply};
use crate::environments::{Checked, Sampled};
use crate::files::{create_private, write_text};
use crate::runs::latest_checkpoint;
use crate::services::OPENROUTER_KEY;
use crate::{AppError, Event, Remote, Result};

const OPENROUTER: &str = "https://openrouter.ai/api/v1";
/// Each with its name and scale.
const HOSTED: [[&str; 3]; 3] = [
    ["qwen/qwen3-8b", "Qwen3 8B", "small"],
    ["z-ai/glm-4.7-flash", "GLM-4.7 Flash", "medium"],
    ["minimax/minimax-m2.7", "MiniMax M2.7", "large"],
];
const MOST_ROLLOUTS: usize = 1024;
/// A hosted model thinks before it answers, which an environment's own limit may not allow for.
const ROOM_TO_THINK: usize = 2048;

#[derive(Deserialize)]
#[serde(default)]
pub(super) struct Trial {
    num_steps: usize,
    group_size: usize,
    models: Vec<String>,
}

struct Subject {
    model: String,
    /// Where it runs, in words.
    inference: String,
    remote: Option<Remote>,
    /// A run removes a checkpoint when it has a newer one, so this holds on to its files.
    checkpoint: Option<TempDir>,
}

impl Default for Trial {
    fn default() -> Self {
        Self { num_steps: 3, group_size: 16, models: Vec::new() }
    }
}

impl Bench {
    pub fn test(&self, Trial { num_steps, group_size, models }: Trial) -> Reply {
        let selection = self.selected()?;
        let (subjects, each) = (self.subjects(models, &selection)?, num_steps.saturating_mul(group_size));
        if !(1..=MOST_ROLLOUTS).contains(&each.saturating_mul(subjects.len())) {
            let why =
                format!("num_steps times group_size times the models must be from 1 to {MOST_ROLLOUTS}");
            return Err(Refusal::new(why));
        }
        let hosted = Vec::from_iter(subjects.iter().filter(|it| it.remote.is_some()));
        if let Some(first) = hosted.first() {
            self.ask_first(&format!("Make {} rollouts on {}", each * hosted.len(), first.inference))?;
        }
        let folder = self.app.home.logs().join("inference_tests");
        create_private(&folder)?;
        let tested = subjects.iter().map(|it| self.try_out(it, &selection, [num_steps, group_size], &folder));
        let tested = tested.collect::<Reply<Vec<_>>>()?;
        let scored =
            Vec::from_iter(tested.iter().filter_map(|it| Some((&it["model"], it["accuracy"].as_f64()?))));
        let varies = tested.iter().any(|it| it["rewards_vary"] == true);
        let verdict = match (scored.is_empty(), varies) {
            (true, _) => "No model could be tested; each one's `error` says why.",
            (_, true) => "Rewards differ within a group, so there is something to learn from.",
            (_, false) => "Every group's rewards are equal, so GRPO would learn nothing from these models.",
        };
        let summary = json!({
            "steps_requested": num_steps, "models_tested": tested.len(), "models_succeeded": scored.len(),
            "best_model": scored.iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0),
            "avg_accuracy": (!scored.is_empty()).then(|| scored.iter().map(|it| it.1).sum::<f64>() / scored.len() as f64),
            "environment_working": !scored.is_empty(), "rewards_vary": varies, "verdict": verdict, "output_directory": folder,
        });
        Ok(json!({
            "environment": selection.env.name, "environment_file": selection.env.path,
            "test_config": { "num_steps": num_steps, "group_size": group_size, "rollouts_per_model": num_steps * group_size },
            "models_tested": tested, "summary": summary,
        }))
    }

    fn subjects(&self, mut names: Vec<String>, selection: &Selection) -> Reply<Vec<Subject>> {
        let (permissions, own) = (self.permissions()?, &selection.current);
        let (host, usual) = match (self.app.key(OPENROUTER_KEY), permissions.base_url) {
            (Some(_), _) => {
                let base_url = self.app.key("OPENROUTER_BASE_URL").unwrap_or(OPENROUTER.into());
                let host = Remote { base_url, key_env: Some(OPENROUTER_KEY.into()), ..Remote::default() };
                (Some((host, "OpenRouter".to_owned())), HOSTED.map(|[model, ..]| model.to_owned()).to_vec())
            }
            (None, Some(base_url)) => {
                let place = format!("the endpoint {}", clotho_remote::origin(&base_url).unwrap_or_default());
                let host = Remote { base_url, key_env: permissions.key_env, ..Remote::default() };
                (Some((host, place)), vec![permissions.model.unwrap_or(own.model.clone())])
            }
            (None, None) => (None, vec![own.model.clone()]),
        };
        let is_usual = names.is_empty();
        names.extend(usual.into_iter().filter(|_| is_usual));
        let adapters = self.app.adapters()?.into_iter().map(|adapter| adapter.name);
        let ours = Vec::from_iter([own.model.clone(), "live".into()].into_iter().chain(adapters));
        let backend = format!("the {} backend", json!(own.backend).as_str().unwrap_or_default());
        let subject = |model: String| {
            let here =
                Subject { model: model.clone(), inference: backend.clone(), remote: None, checkpoint: None };
            match (&host, self.app.find_run(Some(&model))) {
                (Some((host, place)), run) if is_usual || !ours.contains(&model) && run.is_err() => {
                    Ok(Subject {
                        inference: place.clone(),
                        remote: Some(Remote { model, ..host.clone() }),
                        ..here
                    })
                }
                _ if ours.contains(&model) => Ok(here),
                (_, Ok(run)) => {
                    let none =
                        || Refusal::new(format!("run {model} has saved no checkpoint yet; try again later"));
                    let (dir, progress) = latest_checkpoint(&run)?.ok_or_else(none)?;
                    let inference = format!("{backend}, with the run's policy after step {}", progress.step);
                    Ok(Subject { inference, checkpoint: Some(hold(&dir, &run)?), ..here })
                }
                (_, Err(_)) => {
                    let why = format!("`{model:.80}` is no adapter or run, and no endpoint is configured");
                    Err(Refusal::among(why, ours.clone()))
                }
            }
        };
        names.into_iter().map(subject).collect()
    }

    /// A model that fails has an `error`, and no accuracy.
    fn try_out(&self, subject: &Subject, selection: &Selection, sizes: [usize; 2], folder: &Path) -> Reply {
        let (Subject { model, inference, remote, checkpoint }, env) = (subject, &selection.env.name);
        let stem =
            format!("test_{env}_{model}").replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
        let [output, log] = ["jsonl", "log"].map(|ending| folder.join(format!("{stem:.200}.{ending}")));
        let log = Arc::new(self.app.open_log(&log)?);
        let told = Arc::clone(&log);
        let app = self.app.apart(
            self.app.interrupt.clone(),
            Arc::new(move |event| {
                if let Event::Notice(text) | Event::Warning(text) = event {
                    told.line(text);
                }
            }),
        );
        let mut overrides = self.overrides_of(selection)?;
        overrides.flags.extend([match (remote, checkpoint) {
            (Some(_), _) => ("max_tokens".into(), json!(selection.current.max_tokens.max(ROOM_TO_THINK))),
            (_, Some(dir)) => ("model".into(), json!(dir.path())),
            (None, None) => ("model".into(), json!(model)),
        }]);
        log.line(&format!("Testing {model} on {inference}"));
        let mut entry = match app.check_environment(env, remote.as_ref(), sizes, &overrides) {
            Ok(checked) => {
                let lines = checked.rollouts.iter().map(|it| format!("{}\n", app.redacted_json(&json!(it))));
                write_text(&output, &String::from_iter(lines))?;
                tally(&checked, sizes[1], output)
            }
            Err(error) => {
                json!({ "error": error.to_string(), "steps": [], "steps_tested": 0, "accuracy": null })
            }
        };
        log.line(&entry.to_string());
        let [_, name, scale] = HOSTED.into_iter().find(|it| it[0] == model).unwrap_or(["", model, "unknown"]);
        for (key, value) in
            [("model", model.as_str()), ("name", name), ("scale", scale), ("inference", inference)]
        {
            entry[key] = value.into();
        }
        Ok(entry)
    }
}

/// As in Hermes, any reward above 0 counts as correct. `success` is the share with full reward.
fn tally(Checked { rollouts, score, warnings, .. }: &Checked, group_size: usize, output: PathBuf) -> Value {
    let groups = Vec::from_iter(rollouts.chunks(group_size));
    let correct = |group: &[Sampled]| group.iter().filter(|it| it.earned > Some(0.0)).count();
    let varies = |group: &&&[Sampled]| group.iter().any(|it| it.earned != group[0].earned);
    let steps = groups.iter().zip(1..).map(|(group, step)| {
        let scores = Vec::from_iter(group.iter().map(|it| it.earned));
        json!({ "step": step, "completions": group.len(), "correct": correct(group), "scores": scores })
    });
    let (with_correct, varied) =
        (groups.iter().filter(|group| correct(group) > 0).count(), groups.iter().filter(varies).count());
    json!({
        "output_file": output, "steps": Vec::from_iter(steps), "steps_tested": groups.len(),
        "total_completions": rollouts.len(), "correct_completions": correct(rollouts),
        "accuracy": correct(rollouts) as f64 / rollouts.len() as f64, "success": score.success,
        "steps_with_correct": with_correct, "step_success_rate": with_correct as f64 / groups.len() as f64,
        "steps_with_varied_rewards": varied, "rewards_vary": varied > 0, "cut_off": score.truncated, "warnings": warnings,
    })
}

fn hold(checkpoint: &Path, run: &Path) -> Result<TempDir> {
    let link = || {
        let held = TempDir::new_in(run)?;
        for entry in fs::read_dir(checkpoint)? {
            let (from, to) = entry.map(|it| (it.path(), held.path().join(it.file_name())))?;
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
        Ok(held)
    };
    link().map_err(AppError::io(checkpoint))
}
