//! Weights & Biases, over its HTTP API.
//!
//! A run's history is a list of lines that only grows, and the server says how many it has. So a retry,
//! a resumed run and a late upload are one operation: send the lines that it lacks.

use std::time::Duration;

use clotho_core::Interrupt;
use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::{StatusCode, Url, redirect};
use serde_json::{Map, Value, json};

use crate::retry::{Failure, Interrupted, root_cause};
use crate::{Retry, http_url};

pub const DEFAULT_URL: &str = "https://api.wandb.ai";
/// A tenth of what the server takes in one request.
const MOST_BYTES: usize = 1 << 20;

const FIND: &str = "query RunResumeStatus($project: String, $entity: String, $name: String!) {
    model(name: $project, entityName: $entity) { bucket(name: $name, missingOk: true) { id historyLineCount } }
}";
const UPSERT: &str = "mutation UpsertBucket($id: String, $name: String, $project: String, $entity: String,
    $displayName: String, $groupName: String, $jobType: String, $config: JSONString) {
    upsertBucket(input: { id: $id, name: $name, modelName: $project, entityName: $entity,
        displayName: $displayName, groupName: $groupName, jobType: $jobType, config: $config }) {
        bucket { id name historyLineCount project { name entity { name } } }
    }
}";

/// Who we are, and where the run belongs.
pub struct Settings {
    pub base_url: String,
    pub key: String,
    pub entity: Option<String>,
    pub project: String,
    pub id: String,
    pub name: String,
    pub group: Option<String>,
    pub job_type: String,
    pub config: Map<String, Value>,
    pub retry: Retry,
    pub interrupt: Interrupt,
}

pub struct Wandb {
    settings: Settings,
    client: Client,
    base: Url,
    /// Once the server has the run: its entity, and the lines that it holds.
    known: Option<(String, usize)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct WandbError {
    message: String,
    /// Whether it is worth asking again later.
    pub is_passing: bool,
}

impl Wandb {
    pub fn new(settings: Settings) -> Result<Self, WandbError> {
        let base = http_url(&settings.base_url).ok_or_else(|| {
            WandbError::lasting(format!("WANDB_BASE_URL is not an HTTP URL; give one such as {DEFAULT_URL}"))
        })?;
        let client =
            Client::builder().redirect(redirect::Policy::none()).timeout(Duration::from_secs(30)).build();
        let client = client
            .map_err(|error| WandbError::lasting(format!("cannot set up HTTPS: {}", root_cause(&error))))?;
        Ok(Self { settings, client, base, known: None })
    }

    /// Where people see the run, once the server has it.
    pub fn page(&self) -> Option<String> {
        let mut url = self.url(&[&self.known.as_ref()?.0, &self.settings.project, "runs", &self.settings.id]);
        if let Some(host) = self.base.host_str().and_then(|host| host.strip_prefix("api.")) {
            url.set_host(Some(host)).ok()?;
        }
        Some(url.into())
    }

    /// `history` is every line so far, each a JSON object. With nothing new, this is the heartbeat.
    pub fn send(&mut self, history: &[String], summary: &Value) -> Result<(), WandbError> {
        loop {
            let (entity, offset) = self.open()?;
            let (new, mut bytes) = (history.get(offset..).unwrap_or_default(), 0);
            let fits = |line: &&String| {
                bytes += line.len();
                bytes - line.len() < MOST_BYTES
            };
            let content = Vec::from_iter(new.iter().take_while(fits));
            let mut files =
                json!({ "wandb-summary.json": { "offset": 0, "content": [summary.to_string()] } });
            if !content.is_empty() {
                files["wandb-history.jsonl"] = json!({ "offset": offset, "content": content });
            }
            self.stream(&entity, &json!({ "files": files }))?;
            self.known = Some((entity, offset + content.len()));
            if content.len() == new.len() {
                return Ok(());
            }
        }
    }

    pub fn finish(&mut self, exit_code: u8) -> Result<(), WandbError> {
        let (entity, _) = self.open()?;
        self.stream(&entity, &json!({ "complete": true, "exitcode": exit_code }))
    }

    fn open(&mut self) -> Result<(String, usize), WandbError> {
        if let Some(known) = &self.known {
            return Ok(known.clone());
        }
        let Settings { entity, project, id, name, group, job_type, config, .. } = &self.settings;
        let found = self.ask(FIND, json!({ "project": project, "entity": entity, "name": id }))?;
        let found = &found["model"]["bucket"];
        let config = Value::from_iter(config.iter().map(|(key, value)| (key, json!({ "value": value }))));
        let variables = json!({
            "id": found["id"], "name": id, "project": project, "entity": entity, "displayName": name,
            "groupName": group, "jobType": job_type, "config": config.to_string(),
        });
        let made = &self.ask(UPSERT, variables)?["upsertBucket"]["bucket"];
        let entity = made["project"]["entity"]["name"].as_str().ok_or_else(|| {
            WandbError::lasting("W&B did not make the run; check WANDB_BASE_URL and WANDB_ENTITY".into())
        })?;
        let lines = [found, made].iter().filter_map(|bucket| bucket["historyLineCount"].as_u64()).max();
        Ok(self.known.insert((entity.into(), lines.unwrap_or_default() as usize)).clone())
    }

    fn ask(&self, query: &str, variables: Value) -> Result<Value, WandbError> {
        let mut reply = self.post(&["graphql"], &json!({ "query": query, "variables": variables }))?;
        match reply["errors"][0]["message"].as_str() {
            Some(why) => {
                Err(WandbError::lasting(format!("W&B answered: {why}; check the project and entity")))
            }
            None => Ok(reply.get_mut("data").map(Value::take).unwrap_or_default()),
        }
    }

    fn stream(&self, entity: &str, body: &Value) -> Result<(), WandbError> {
        self.post(&["files", entity, &self.settings.project, &self.settings.id, "file_stream"], body)
            .map(drop)
    }

    fn post(&self, path: &[&str], body: &Value) -> Result<Value, WandbError> {
        let passing = |message| WandbError { message, is_passing: true };
        let unreachable = |error: reqwest::Error| {
            Failure::transient(passing(format!("cannot reach W&B: {}", root_cause(&error.without_url()))))
        };
        self.settings.retry.run(&self.settings.interrupt, || {
            let request = self.client.post(self.url(path)).basic_auth("api", Some(&self.settings.key));
            let response = request.header(CONTENT_TYPE, "application/json").body(body.to_string()).send();
            let response = response.map_err(unreachable)?;
            let message = match response.status() {
                status if status.is_success() => {
                    return Ok(
                        serde_json::from_slice(&response.bytes().map_err(unreachable)?).unwrap_or_default()
                    );
                }
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                    "W&B refuses the key; check WANDB_API_KEY and WANDB_ENTITY".into()
                }
                status => format!("W&B answered {status}"),
            };
            Err(match Failure::of_response(passing(message), response.status(), response.headers()) {
                Failure::Final(error) => Failure::Final(WandbError::lasting(error.message)),
                transient => transient,
            })
        })
    }

    fn url(&self, path: &[&str]) -> Url {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url
    }
}

impl WandbError {
    fn lasting(message: String) -> Self {
        Self { message, is_passing: false }
    }
}

impl From<Interrupted> for WandbError {
    fn from(_: Interrupted) -> Self {
        Self::lasting("the upload to W&B was interrupted".into())
    }
}
