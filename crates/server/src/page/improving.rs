//! The page's part in the loop: adapters and their evidence, `improve`, promotion and rollback.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use clotho_app::improving::{Job, JobStatus, Request};
use clotho_app::{App, AppError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::answer;
use crate::error::ApiError;

/// The latest turn that the page started.
struct Bench {
    app: Arc<App>,
    job: Mutex<Option<Job>>,
}

#[derive(Deserialize)]
struct Start {
    dry_run: bool,
}

pub fn routes(app: Arc<App>) -> Router {
    let bench = Arc::new(Bench { app: Arc::clone(&app), job: Mutex::default() });
    let turn = Router::new().route("/improve", get(status).post(start).delete(stop)).with_state(bench);
    Router::new()
        .route("/gate", get(async |app| answer(app, gate).await))
        .route("/rollback", post(async |app| answer(app, App::rollback).await))
        .with_state(app)
        .merge(turn)
}

fn gate(app: &App) -> Result<Value, AppError> {
    let adapters = app.adapters()?.into_iter().map(|it| {
        let origin = it.origin.map(|origin| {
            let ratings = origin.learned_from.ratings.len();
            json!({ "run_id": origin.run_id, "method": origin.method, "created": origin.created, "ratings": ratings })
        });
        json!({ "name": it.name, "base_model": it.base_model, "live": it.live, "origin": origin })
    });
    Ok(json!({ "live": app.live()?, "adapters": Vec::from_iter(adapters), "decisions": app.decisions()? }))
}

async fn status(State(bench): State<Arc<Bench>>) -> Json<Value> {
    let status = bench.job().as_ref().map(Job::status);
    let plan = status.as_ref().and_then(|it| it.result.as_ref()).map(|result| result.plan.lines());
    Json(json!({ "job": status, "plan": plan }))
}

async fn start(
    State(bench): State<Arc<Bench>>,
    Json(start): Json<Start>,
) -> Result<Json<JobStatus>, ApiError> {
    let mut job = bench.job();
    if job.as_ref().is_some_and(|job| job.status().running) {
        return Err(ApiError::new(StatusCode::CONFLICT, "a turn is under way; wait for it, or stop it"));
    }
    Ok(Json(job.insert(bench.app.start_improving(Request::default(), start.dry_run)).status()))
}

async fn stop(State(bench): State<Arc<Bench>>) -> Json<()> {
    bench.job().iter().for_each(Job::stop);
    Json(())
}

impl Bench {
    fn job(&self) -> MutexGuard<'_, Option<Job>> {
        self.job.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
