//! The rest of the loop: trajectories, datasets, adapters and the gate. Files go into the home's `exports/`.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clotho_core::{Rater, Verdict, openai};
use clotho_envs::{Item, Purpose};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::tools::Nothing;
use super::{Bench, Refusal, Reply};
use crate::files::create_private;
use crate::gate::Petition;
use crate::lock;
use crate::{AppError, Feedback, Filter, Overrides, Rated, exporting, improving, packaging};

/// The judge that an agent's ratings are given as.
const RATER: &str = "agent";
const MOST_ROWS: usize = 100;
/// Of any one text in a preview or a trajectory.
const MOST_CHARS: usize = 2000;

#[derive(Deserialize)]
pub(super) struct Search {
    limit: Option<usize>,
    #[serde(flatten)]
    filter: Filter,
}

#[derive(Deserialize)]
pub(super) struct Id {
    /// A trajectory's is a number, which models may not quote.
    id: Value,
}

#[derive(Deserialize)]
pub(super) struct Rating {
    #[serde(flatten)]
    id: Id,
    rating: Verdict,
    note: Option<String>,
    correction: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Preview {
    source: String,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct Dataset {
    format: String,
    rating: Option<Rated>,
}

#[derive(Deserialize)]
pub(super) struct Package {
    adapter: String,
    format: String,
}

#[derive(Deserialize)]
pub(super) struct Turn {
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
pub(super) struct Candidate {
    adapter: String,
    environment: Option<String>,
    #[serde(default)]
    force: bool,
}

impl Bench {
    pub fn search(&self, Search { limit, filter }: Search) -> Reply {
        let listing = self.app.archive()?.list(&filter, 0, limit.unwrap_or(20).min(MOST_ROWS))?;
        Ok(json!({ "trajectories": listing.trajectories, "count": listing.total }))
    }

    pub fn read_trajectory(&self, id: Id) -> Reply {
        let mut trajectory = self.app.archive()?.show(&id.text())?;
        trajectory.tools = None;
        Ok(clipped(json!(trajectory)))
    }

    pub fn rate(&self, Rating { id, rating, note, correction }: Rating) -> Reply {
        let feedback =
            Feedback { id: id.text(), rating, note, correction, rater: Rater::Judge(RATER.into()) };
        Ok(json!(self.app.archive()?.rate(feedback)?))
    }

    /// Held-out items are never shown.
    pub fn preview(&self, Preview { source, limit }: Preview) -> Reply {
        let limit = limit.unwrap_or(3).min(MOST_ROWS);
        if let Ok(format) = source.parse() {
            let file = tempfile::Builder::new()
                .suffix(".jsonl")
                .tempfile()
                .map_err(AppError::io(&std::env::temp_dir()))?;
            let done = self.export(format, None, file.path())?;
            let lines = BufReader::new(File::open(&file).map_err(AppError::io(file.path()))?)
                .lines()
                .map_while(Result::ok);
            let rows = Vec::from_iter(lines.take(limit).filter_map(|line| line.parse().ok()).map(clipped));
            return Ok(json!({ "source": source, "count": done.rows, "rows": rows }));
        }
        let is_hubs = source.matches('/').count() == 1
            && source.starts_with(char::is_alphanumeric)
            && !Path::new(&source).exists();
        let mut overrides = self.overrides(None, &[], &Map::new())?;
        overrides.flags.extend(is_hubs.then(|| ("reward".into(), "exact".into())));
        let env = if is_hubs { source.clone() } else { self.runnable(&source)?.name };
        let items = self.app.load_items(
            &env,
            &self.app.settings(&env, &overrides)?,
            Purpose::Train { evaluate: false },
        )?;
        let row = |item: &Item| {
            clipped(
                json!({ "prompt": Vec::from_iter(item.prompt.iter().map(openai::write_message)), "answer": item.answer }),
            )
        };
        let (training, skipped) = (items.loaded.env.training(), items.loaded.skipped.len());
        let rows = Vec::from_iter(training.iter().take(limit).map(row));
        Ok(json!({ "source": source, "count": training.len(), "skipped": skipped, "rows": rows }))
    }

    pub fn export_dataset(&self, Dataset { format, rating }: Dataset) -> Reply {
        let parsed = format.parse().map_err(Refusal::new)?;
        Ok(json!(self.export(parsed, rating, &self.fresh_export(&format, ".jsonl")?)?))
    }

    pub fn list_adapters(&self, _: Nothing) -> Reply {
        let mut adapters = json!(self.app.adapters()?);
        for adapter in adapters.as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            adapter.retain(|key, _| !["config", "learned_from"].contains(&key.as_str()));
        }
        Ok(json!({ "adapters": adapters, "live": self.app.live()?.model() }))
    }

    pub fn export_adapter(&self, Package { adapter, format }: Package) -> Reply {
        let (adapter, parsed) = (self.adapter(adapter)?, format.parse().map_err(Refusal::new)?);
        let ending = if format.starts_with("gguf") { ".gguf" } else { "" };
        let output = self.fresh_export(&format!("{adapter}-{format}"), ending)?;
        Ok(json!(self.app.export_adapter(&packaging::Request {
            adapter,
            format: parsed,
            dtype: None,
            output
        })?))
    }

    /// It may outlast a client's patience, so it runs on a thread, and the next call finds it there.
    pub fn improve(&self, Turn { dry_run }: Turn) -> Reply {
        let (mut slot, begun) = (lock(&self.improving), Instant::now());
        if slot.is_none() && !dry_run {
            self.ask_first("Train on the new ratings, and promote the result if it proves better")?;
        }
        let job =
            slot.take().unwrap_or_else(|| self.app.start_improving(improving::Request::default(), dry_run));
        while job.status().running && begun.elapsed() < self.patience && !self.app.interrupt.is_raised() {
            std::thread::sleep(Duration::from_millis(50));
        }
        let status = job.status();
        *slot = status.running.then_some(job);
        let (running, stage, run_id) = (status.running, status.stage, status.run_id);
        let reply = json!({ "running": running, "stage": stage, "run_id": run_id, "result": status.result });
        status.error.map_or(Ok(reply), |error| Err(Refusal::new(error)))
    }

    /// If the owner has chosen the gate's environment, that stands.
    pub fn promote(&self, Candidate { adapter, environment, force }: Candidate) -> Reply {
        if force && !self.permissions()?.allow_force {
            return Err(Refusal::needs("forcing a promotion", "allow_force"));
        }
        let layers = self.app.layers(Some("gate"), &Overrides::default())?;
        let is_chosen = |(changes, _): &(Map<_, Value>, _)| {
            ["env", "reward", "judge", "blind"]
                .iter()
                .any(|key| changes.get(*key).is_some_and(|it| *it != false && !it.is_null()))
        };
        let env = environment
            .filter(|_| !layers.iter().any(is_chosen))
            .map(|name| self.runnable(&name))
            .transpose()?;
        let overrides =
            Overrides { config: None, flags: Map::from_iter(env.map(|env| ("env".into(), env.name.into()))) };
        Ok(json!(self.app.promote(&Petition {
            adapter: self.adapter(adapter)?,
            force,
            change_base: false,
            overrides
        })?))
    }

    pub fn rollback(&self, _: Nothing) -> Reply {
        Ok(json!(self.app.rollback()?))
    }

    fn adapter(&self, name: String) -> Reply<String> {
        let names = Vec::from_iter(self.app.adapters()?.into_iter().map(|adapter| adapter.name));
        if names.contains(&name) {
            Ok(name)
        } else {
            Err(Refusal::among(format!("there is no adapter `{name:.80}`"), names))
        }
    }

    fn export(
        &self,
        format: exporting::Format,
        rating: Option<Rated>,
        path: &Path,
    ) -> Reply<exporting::Exported> {
        let (filter, output) = (Filter { rating, ..Filter::default() }, Some(path.to_owned()));
        Ok(self.app.export(&exporting::Request {
            format: Some(format),
            output,
            filter,
            recipe: None,
            delivery: Default::default(),
        })?)
    }

    fn fresh_export(&self, stem: &str, ending: &str) -> Reply<PathBuf> {
        let folder = self.app.home.root().join("exports");
        create_private(&folder)?;
        let mut paths = (1..).map(|nth| folder.join(format!("{stem}-{nth}{ending}")));
        Ok(paths.find(|path| !path.exists()).unwrap_or_default())
    }
}

impl Id {
    fn text(&self) -> String {
        self.id.as_str().map_or(self.id.to_string(), str::to_owned)
    }
}

fn clipped(json: Value) -> Value {
    match json {
        Value::String(text) => match text.chars().count().saturating_sub(MOST_CHARS) {
            0 => text.into(),
            more => format!("{text:.MOST_CHARS$} [and {more} more characters]").into(),
        },
        Value::Array(all) => all.into_iter().map(clipped).collect(),
        Value::Object(all) => all.into_iter().map(|(key, value)| (key, clipped(value))).collect(),
        other => other,
    }
}
