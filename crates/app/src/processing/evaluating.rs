//! `env evaluate`. It is no run, so it adds nothing to any training's metrics.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use clotho_core::openai;
use clotho_envs::{Environment, Item, Purpose, Rollout};
use clotho_train::{Score, failing_if_cut_off};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::Request;
use crate::files::write_text;
use crate::player::Seat;
use crate::{App, AppError, Result};

#[derive(Debug, Serialize)]
pub struct Evaluated {
    /// Absent if the environment evaluates in its own way.
    #[serde(flatten)]
    pub score: Option<Score>,
    pub metrics: Map<String, Value>,
    /// The folder that the files are in, if one was named.
    pub path: Option<PathBuf>,
}

impl App {
    pub fn evaluate_environment(&self, request: &Request) -> Result<Evaluated> {
        let (started, job) = (Instant::now(), self.job(request, Purpose::Evaluate)?);
        let (settings, path) = (&job.settings, job.config.data_dir_to_save_evals.clone());
        // A folder that cannot be made is found before anything is paid for.
        path.iter().try_for_each(|dir| fs::create_dir_all(dir).map_err(AppError::io(dir)))?;
        let items = self.job_items(&job, Purpose::Evaluate)?;
        let name = items.loaded.env.name().to_owned();
        let mut generation =
            json!({ "max_new_tokens": settings.max_tokens, "temperature": settings.eval_temperature });
        let (score, metrics, samples) =
            match items.loaded.env.own_evaluation().map_err(|error| AppError::Failed(error.0))? {
                Some(mut logged) => {
                    let Value::Object(metrics) = logged["metrics"].take() else {
                        return Err(AppError::Failed(
                            "`evaluate` reported nothing; have it await `self.evaluate_log`".into(),
                        ));
                    };
                    logged["generation_parameters"]
                        .as_object()
                        .into_iter()
                        .flatten()
                        .for_each(|(key, it)| generation[key] = it.clone());
                    (None, metrics, logged["samples"].as_array().cloned().unwrap_or_default())
                }
                None => {
                    let temperature = settings.eval_temperature;
                    let seat = Seat {
                        remote: job.remote.as_ref(),
                        tag: "eval",
                        purpose: Purpose::Evaluate,
                        temperature,
                    };
                    let mut player = self.seat(items, settings, seat)?;
                    let (mut policy, task, limits) = player.parts();
                    let (score, rollouts) = self.try_held_out(policy.as_mut(), task, limits, settings)?;
                    self.warn_if_cut_off(&score, settings);
                    (
                        Some(score.clone()),
                        metrics(&score),
                        task.held_out().iter().zip(&rollouts).map(sample).collect(),
                    )
                }
            };
        if let Some(dir) = &path {
            let report = json!({
                "config_general": {
                    "model_name": job.remote.as_ref().map_or(&settings.model, |remote| &remote.model),
                    "total_evaluation_time_seconds": started.elapsed().as_secs_f64().to_string(),
                    "generation_parameters": generation,
                },
                "results": { format!("atropos|{name}_eval|0"): metrics, "all": metrics },
            });
            let mut env = json!(job.config);
            job.profile.config.iter().for_each(|(key, value)| env[key] = value.clone());
            let config =
                serde_saphyr::to_string(&self.redacted_json(&json!({ "env": env, "openai": job.openai })));
            let config = config.map_err(|error| AppError::Failed(error.to_string()))?;
            let samples: String = samples.iter().map(|it| self.redacted(&it.to_string()) + "\n").collect();
            write_text(&dir.join("evaluate_config.yaml"), &config)?;
            write_text(&dir.join("samples.jsonl"), &samples)?;
            write_text(&dir.join("metrics.json"), &self.redacted(&format!("{report:#}\n")))?;
        }
        Ok(Evaluated { score, metrics, path })
    }
}

fn metrics(score: &Score) -> Map<String, Value> {
    let Score { n, reward, success, truncated, unscored, details, .. } = score;
    let own = [
        ("n", json!(n)),
        ("reward", json!(reward)),
        ("success", json!(success)),
        ("truncated", json!(truncated)),
        ("unscored", json!(unscored)),
    ];
    let details = details.iter().map(|(name, value)| (name.as_str(), json!(value)));
    own.into_iter().chain(details).map(|(name, value)| (format!("eval/{name}"), value)).collect()
}

fn sample((item, rollout): (&Item, &Rollout)) -> Value {
    json!({
        "item": item.origin,
        "messages": Vec::from_iter(rollout.episode.messages.iter().map(openai::write_message)),
        "reward": failing_if_cut_off(rollout),
        "success": rollout.is_success(),
        "error": rollout.grade.as_ref().err().map(ToString::to_string),
    })
}
