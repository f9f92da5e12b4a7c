//! Starting, watching and stopping runs, in the replies that Hermes's tools gave.

use std::fs;
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::Nothing;
use super::{Bench, Refusal, Reply};
use crate::feeding::Supply;
use crate::runs::{CHECKED, Detached, RECORD};
use crate::training::Assignment;
use crate::{AppError, Metrics, RunDetail, RunInfo, Status, lock};

/// More would only fill an agent's context.
const MOST_STEPS: usize = 50;
const MOST_RUNS: usize = 50;

#[derive(Deserialize)]
pub(super) struct Run {
    run_id: String,
}

impl Bench {
    pub fn start(&self, _: Nothing) -> Reply {
        let selection = self.selected()?;
        let (env, settings) = (&selection.env.name, &selection.current);
        let place = json!(settings.backend);
        self.ask_first(&format!(
            "Train {} on {env} for {} steps, on the {place} backend",
            settings.model, settings.steps
        ))?;
        let assignment = Assignment::Grpo { env: Some(env), supply: &Supply::default() };
        let Detached { run, behind, logs } =
            self.app.train_detached(assignment, &self.overrides_of(&selection)?)?;
        // That name is taken now.
        lock(&self.selection).iter_mut().for_each(|selection| _ = selection.edits.remove("name"));
        let when = match behind.is_empty() {
            true => "It has started".into(),
            false => format!("It will start when {} has ended", behind.join(" and ")),
        };
        let own = json!({
            "config": selection.values(), "config_path": self.app.home.runs().join(&run.run_id).join(RECORD), "logs": logs,
            "message": format!("{when}, and goes on if you disconnect. Follow it with rl_wait_for_run or rl_check_status."),
        });
        Ok(self.about(&self.find(&run.run_id)?, own))
    }

    pub fn status(&self, Run { run_id }: Run) -> Reply {
        let detail = self.find(&run_id)?;
        let run = &detail.run;
        let left = run.seconds_left().map(|seconds| seconds.ceil() as u64);
        let finish = left.and_then(|left| Timestamp::now().checked_add(Duration::from_secs(left)).ok());
        let finish = finish.map(|time| time.strftime("%FT%TZ").to_string());
        let outlook = left.map(|left| format!("It should finish in about {} min.", left.div_ceil(60)));
        if status(run) == "running"
            && let Some(wait) = self.ration(&run_id)?
        {
            let message = format!(
                "It is still running, and was checked a short while ago. {}",
                outlook.unwrap_or_default()
            );
            return Ok(json!({
                "rate_limited": true, "run_id": run_id, "message": message, "next_check_in_seconds": wait,
                "finishes_in_seconds": left, "expected_finish": finish,
            }));
        }
        let process = if run.status.is_active() { status(run) } else { "exited" };
        let has_api = self.app.record(Some(&run_id))?.feed.is_some();
        let minutes = match run.status.is_active() {
            true => Timestamp::now().duration_since(run.created).as_secs_f64() / 60.0,
            false => run.train_s / 60.0,
        };
        let queued = (run.status == Status::Queued).then(|| "It is queued behind another run.".into());
        let own = json!({
            "running_time_minutes": (minutes * 10.0).round() / 10.0,
            "processes": { "api": if has_api { process } else { "not needed" }, "trainer": process, "env": process },
            "logs": self.app.logs(&run_id), "metrics": latest(&detail), "planned_steps": run.planned_steps,
            "finishes_in_seconds": left, "expected_finish": finish, "message": outlook.or(queued),
        });
        Ok(self.about(&detail, own))
    }

    pub fn wait(&self, Run { run_id }: Run) -> Reply {
        self.find(&run_id)?;
        let run = self.app.await_run(&run_id, self.patience)?;
        Ok(json!({ "run_id": run_id, "status": status(&run), "ended": !run.status.is_active() }))
    }

    pub fn stop(&self, Run { run_id }: Run) -> Reply {
        let was_active = self.find(&run_id)?.run.status.is_active();
        let run = self.app.stop_run(Some(&run_id))?;
        let message = match run.status {
            Status::Interrupted if was_active => {
                format!(
                    "It stopped at step {}. The owner can go on with `clotho run resume {run_id}`.",
                    run.step
                )
            }
            _ if run.status.is_active() => "It will stop when its checkpoint is saved.".into(),
            _ => "It had ended already.".into(),
        };
        Ok(json!({ "message": message, "run_id": run_id, "status": status(&run) }))
    }

    pub fn results(&self, Run { run_id }: Run) -> Reply {
        let detail = self.find(&run_id)?;
        let RunDetail { run, metrics, .. } = &detail;
        let mut history = Vec::from_iter(
            metrics.iter().rev().step_by(metrics.len().div_ceil(MOST_STEPS).max(1)).map(figures),
        );
        history.reverse();
        let gain = run.before.as_ref().zip(run.after.as_ref()).map(|(before, after)| after.gain_over(before));
        let own = json!({
            "final_metrics": latest(&detail), "history": history, "adapter": run.adapter, "adapter_path": run.adapter_path,
            "before": run.before, "after": run.after,
            "gain": gain.map(|[success, low, high]| json!({ "success": success, "low": low, "high": high })),
        });
        Ok(self.about(&detail, own))
    }

    pub fn list_runs(&self, _: Nothing) -> Reply {
        let runs = self.app.runs()?;
        let details = runs.iter().take(MOST_RUNS).filter_map(|run| self.find(&run.run_id).ok());
        Ok(
            json!({ "runs": Vec::from_iter(details.map(|it| self.about(&it, json!({})))), "count": runs.len() }),
        )
    }

    pub fn find(&self, run_id: &str) -> Reply<RunDetail> {
        if self.app.find_run(Some(run_id)).is_err() {
            let ids = self.app.runs()?.into_iter().take(MOST_RUNS).map(|run| run.run_id);
            return Err(Refusal::among(format!("there is no run `{run_id:.80}`"), ids));
        }
        Ok(self.app.run(Some(run_id))?)
    }

    /// The seconds until the next check is allowed, or else notes this one. It is kept with the run, so that a
    /// new server does not start afresh.
    fn ration(&self, run_id: &str) -> Reply<Option<u64>> {
        let (path, period) =
            (self.app.home.runs().join(run_id).join(CHECKED), self.permissions()?.check_minutes * 60.0);
        let since = fs::read_to_string(&path)
            .ok()
            .and_then(|last| last.parse().ok())
            .map(|last| Timestamp::now().duration_since(last));
        match since.map(|since| since.as_secs_f64()).filter(|since| (0.0..period).contains(since)) {
            Some(since) => Ok(Some((period - since).ceil() as u64)),
            None => Ok(fs::write(&path, Timestamp::now().to_string())
                .map(|()| None)
                .map_err(AppError::io(&path))?),
        }
    }

    /// What every reply about a run has, with `own`. Why it failed is `failure`, since `error` is a tool's own.
    fn about(&self, RunDetail { run, config, .. }: &RunDetail, own: Value) -> Value {
        let crash = format!("its process died; the owner can go on with `clotho run resume {}`", run.run_id);
        let mut reply = json!({
            "run_id": run.run_id, "status": status(run), "environment": run.env,
            "wandb_project": config.wandb.then(|| self.app.wandb_project(config)),
            "wandb_run_name": config.wandb.then(|| config.wandb_name.as_ref().unwrap_or(&run.run_id)),
            "wandb_url": self.app.wandb_url(&run.run_id),
            "failure": run.error.clone().or((run.status == Status::Crashed).then_some(crash)),
        });
        own.as_object().into_iter().flatten().for_each(|(key, value)| reply[key] = value.clone());
        reply
    }
}

/// Until its first step, a run has nothing to report, so a check of it is not counted.
fn status(run: &RunInfo) -> &'static str {
    match run.status {
        Status::Running if run.step > 0 => "running",
        Status::Queued | Status::Starting | Status::Running => "starting",
        Status::Completed => "completed",
        Status::Interrupted => "stopped",
        Status::Failed | Status::Crashed => "failed",
    }
}

/// As in Atropos, a "percent" is a share from 0 to 1.
fn figures(step: &Metrics) -> Value {
    json!({
        "step": step.step, "reward_mean": step.reward, "percent_correct": step.success,
        "eval_percent_correct": step.others.get("eval/success"),
    })
}

fn latest(RunDetail { run, metrics, .. }: &RunDetail) -> Value {
    let mut latest = figures(metrics.last().unwrap_or(&Metrics::default()));
    let during = metrics.iter().rev().find_map(|step| step.others.get("eval/success").copied());
    latest["eval_percent_correct"] = json!(run.after.as_ref().map(|score| score.success).or(during));
    latest
}
