//! The page's questions and changes, each one call to the archive or the app.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use clotho_app::reporting::chart::{Chart, charts};
use clotho_app::{App, AppError, Feedback, Filter, RunInfo};
use clotho_core::{Rater, Scope, TurnId, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::markdown;
use super::reading::{Comparison, Reading};
use crate::error::ApiError;

/// Trajectories in a page. `web/views/trajectories.js` counts on it.
const PAGE: usize = 50;

type Shared = State<Arc<App>>;
type Answer = Result<Response, ApiError>;

pub fn routes(app: Arc<App>) -> Router {
    Router::new()
        .route("/facets", get(async |app| answer(app, |app| app.archive()?.facets()).await))
        .route("/agreement", get(async |app| answer(app, |app| app.archive()?.agreement()).await))
        .route("/trajectories", get(list))
        .route("/trajectories/{id}", get(show).delete(forget))
        .route("/ratings", post(rate))
        .route("/ratings/{id}", delete(unrate))
        .route("/pair", get(pair))
        .route("/pairs/{id}/choice", post(choose).delete(unchoose))
        .route("/runs", get(async |app| answer(app, App::runs).await))
        .route("/runs/{id}", get(run))
        .route("/evals", get(async |app| answer(app, App::comparisons).await))
        .route("/evals/{id}", get(comparison))
        .route("/adapters", get(adapters))
        .route("/markdown", post(render))
        .with_state(app)
}

#[derive(Deserialize)]
struct Paging {
    #[serde(default)]
    offset: u32,
}

async fn list(app: Shared, Query(filter): Query<Filter>, Query(paging): Query<Paging>) -> Answer {
    answer(app, move |app| app.archive()?.list(&filter, paging.offset as usize, PAGE)).await
}

async fn show(app: Shared, Path(id): Path<String>) -> Answer {
    answer(app, move |app| Ok(json!(Reading::of(&app.archive()?.show(&id)?)))).await
}

async fn forget(app: Shared, Path(id): Path<String>) -> Answer {
    answer(app, move |app| app.forget(&[id])).await
}

#[derive(Deserialize)]
struct NewRating {
    /// For a whole trajectory, the last turn that the rater saw.
    turn: String,
    scope: Scope,
    rating: Verdict,
    note: Option<String>,
    correction: Option<String>,
}

async fn rate(app: Shared, Json(new): Json<NewRating>) -> Answer {
    let NewRating { turn, scope, rating, note, correction } = new;
    let feedback = Feedback { id: turn_id(&turn)?.to_string(), rating, note, correction, rater: person() };
    answer(app, move |app| match scope {
        Scope::Turn => app.archive()?.rate(feedback),
        Scope::Trajectory => app.archive()?.rate_through(feedback),
    })
    .await
}

async fn unrate(app: Shared, Path(id): Path<i64>) -> Answer {
    answer(app, move |app| app.archive()?.unrate(id)).await
}

async fn pair(app: Shared, Query(paging): Query<Paging>) -> Answer {
    answer(app, move |app| {
        let mut archive = app.archive()?;
        let Some(pair) = archive.open_pair(paging.offset as usize)? else { return Ok(Value::Null) };
        Ok(json!(Comparison::of(pair.id, pair.turns, &archive.show_pair(&pair)?)))
    })
    .await
}

#[derive(Deserialize)]
struct Choice {
    /// Absent for a tie.
    chosen: Option<String>,
}

async fn choose(app: Shared, Path(pair): Path<i64>, Json(choice): Json<Choice>) -> Answer {
    let chosen = choice.chosen.as_deref().map(turn_id).transpose()?;
    answer(app, move |app| app.archive()?.choose(pair, chosen, person())).await
}

async fn unchoose(app: Shared, Path(pair): Path<i64>) -> Answer {
    answer(app, move |app| app.archive()?.unchoose(pair)).await
}

#[derive(Serialize)]
struct Charted {
    #[serde(flatten)]
    run: RunInfo,
    charts: Vec<Chart>,
}

async fn run(app: Shared, Path(id): Path<String>) -> Answer {
    answer(app, move |app| {
        let detail = app.run(Some(&id))?;
        Ok(Charted { charts: charts(&detail.metrics, detail.run.planned_steps)?, run: detail.run })
    })
    .await
}

async fn comparison(app: Shared, Path(id): Path<String>) -> Answer {
    answer(app, move |app| app.comparison(&id)).await
}

async fn adapters(app: Shared) -> Answer {
    answer(app, |app| Ok(Vec::from_iter(app.adapters()?.into_iter().map(|adapter| adapter.name)))).await
}

async fn render(app: Shared, Json(text): Json<String>) -> Answer {
    answer(app, move |_| Ok(markdown::render(&text))).await
}

/// Does the work off the threads that relay replies, since it waits for the disk.
pub(super) async fn answer<T: Serialize>(
    State(app): Shared,
    work: impl FnOnce(&App) -> Result<T, AppError> + Send + 'static,
) -> Answer {
    let done = tokio::task::spawn_blocking(move || work(&app).map(|value| Json(value).into_response())).await;
    Ok(done.map_err(|panic| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, panic.to_string()))??)
}

fn turn_id(text: &str) -> Result<TurnId, ApiError> {
    text.parse().map_err(|_| ApiError::bad_request(format!("`{text}` is not the id of a turn")))
}

/// There are no accounts, so a rater is named after the way they came in.
fn person() -> Rater {
    Rater::Person("page".into())
}
