//! The model that writes a batch: at an endpoint, or on this machine.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use clotho_core::{BackendError, Message, Policy, PolicyError, Reply, ReplyRequest, Role, openai};
use clotho_datasets::{BadRow, Column, ReadError, Row, Rows};
use clotho_envs::Limits;
use clotho_remote::endpoint::Endpoint;
use serde_json::{Map, Value, json};

use super::settings::{Effort, Settings};
use crate::services::is_openrouter;
use crate::{App, AppError, Remote, Result};

const LOCAL_MAX_TOKENS: usize = 1024;

pub(super) struct Model {
    pub policy: Primed,
    pub limits: Limits,
    pub endpoint: Option<Endpoint>,
}

/// Shows the model a preamble that the episode never holds, so that neither a file nor a judge can see it.
pub(super) struct Primed {
    inner: Box<dyn Policy + Send>,
    preamble: Arc<Preamble>,
    /// An endpoint may fail on one prompt and not on the next, so its failure ends only that rollout.
    is_remote: bool,
}

struct Preamble {
    system: Option<String>,
    prefill: Vec<Message>,
}

impl App {
    pub(super) fn batch_model(
        &self,
        settings: &Settings,
        key: Option<&str>,
        machine: &crate::settings::Settings,
    ) -> Result<Model> {
        let prefill = settings.prefill_messages_file.as_deref().map(read_prefill).transpose()?;
        let system = settings.ephemeral_system_prompt.clone().filter(|text| !text.trim().is_empty());
        let preamble = Arc::new(Preamble { system, prefill: prefill.unwrap_or_default() });
        let workers = settings.workers();
        let max_tokens = settings.max_tokens.map_or(LOCAL_MAX_TOKENS, NonZero::get);
        let limits = Limits {
            concurrency: workers.get(),
            ..Limits::new(max_tokens, settings.temperature.unwrap_or(1.0))
        };

        let Some(base_url) = settings.base_url.clone() else {
            if key.is_some() || settings.key_env.is_some() || !fields(settings, false).is_empty() {
                let why =
                    "keys, providers, reasoning and --extra-body are settings of an endpoint; add --base-url";
                return Err(AppError::Input(why.into()));
            }
            let inner = self.resident(&machine.model, machine, workers).map_err(|error| match error {
                error if error.is_input() => {
                    AppError::Input(format!("{error}. For a model at an endpoint, add --base-url"))
                }
                error => error,
            })?;
            return Ok(Model {
                policy: Primed { inner, preamble, is_remote: false },
                limits,
                endpoint: None,
            });
        };
        // What the user has not chosen is left to the server.
        let unset =
            [("max_tokens", settings.max_tokens.is_none()), ("temperature", settings.temperature.is_none())];
        let mut extra =
            Map::from_iter(unset.into_iter().filter(|it| it.1).map(|it| (it.0.into(), Value::Null)));
        extra.extend(fields(settings, is_openrouter(&base_url)));
        let remote = Remote {
            base_url,
            model: machine.model.clone(),
            key_env: settings.key_env.clone(),
            key: key.map(str::to_owned).filter(|key| !key.is_empty()),
            extra,
            ..Remote::default()
        };
        let endpoint = self.endpoint(&remote, "batch", workers)?.unattended(settings.max_retries);
        let policy = Primed { inner: Box::new(endpoint.clone()), preamble, is_remote: true };
        Ok(Model { policy, limits, endpoint: Some(endpoint) })
    }
}

/// Those that the flags add to each request.
fn fields(settings: &Settings, is_openrouter: bool) -> Map<String, Value> {
    let list = |names: &Option<String>| {
        let names =
            names.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|it| !it.is_empty());
        json!(Some(Vec::from_iter(names)).filter(|names| !names.is_empty()))
    };
    let provider = given([
        ("only", list(&settings.providers_allowed)),
        ("ignore", list(&settings.providers_ignored)),
        ("order", list(&settings.providers_order)),
        ("sort", json!(settings.provider_sort)),
    ]);
    let reasoning = match settings.reasoning_disabled.then_some(Effort::None).or(settings.reasoning_effort) {
        Some(effort) if is_openrouter => ("reasoning", json!({ "effort": effort })),
        effort => ("reasoning_effort", json!(effort)),
    };
    let mut fields = given([("provider", json!(Some(provider).filter(|it| !it.is_empty()))), reasoning]);
    fields.extend(settings.extra_body.clone());
    fields
}

fn given<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

fn read_prefill(file: &Path) -> Result<Vec<Message>> {
    const COLUMNS: [Column; 2] = [Column::optional("role", &[]), Column::optional("content", &[])];
    let unreadable = |error: ReadError| AppError::Input(error.to_string());
    let message = |row: Result<Result<Row, BadRow>, ReadError>| {
        let Row { place, fields } =
            row.map_err(unreadable)?.map_err(|bad| AppError::Input(bad.to_string()))?;
        openai::read_message(&fields.into()).map_err(|why| {
            let cure = r#"give a JSON array such as [{"role": "user", "content": "..."}]"#;
            AppError::Input(format!("{place}: {why}; {cure}"))
        })
    };
    Rows::open(file, &COLUMNS).map_err(unreadable)?.map(message).collect()
}

impl Preamble {
    fn before(&self, messages: &[Message]) -> Vec<Message> {
        let (own, rest) =
            messages.split_at(messages.first().is_some_and(|it| it.role == Role::System).into());
        let system = Vec::from_iter(own.iter().map(|it| it.content.as_str()).chain(self.system.as_deref()));
        let system = (!system.is_empty()).then(|| Message::new(Role::System, system.join("\n\n")));
        system.into_iter().chain(self.prefill.iter().chain(rest).cloned()).collect()
    }
}

impl Policy for Primed {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let shown = Vec::from_iter(requests.iter().map(|request| self.preamble.before(request.messages)));
        let primed =
            requests.iter().zip(&shown).map(|(request, messages)| ReplyRequest { messages, ..*request });
        match self.inner.reply(&Vec::from_iter(primed)) {
            Err(PolicyError::Backend(BackendError::Failed(why))) if self.is_remote => {
                Err(PolicyError::Prompt { index: 0, reason: why.to_string() })
            }
            outcome => outcome,
        }
    }

    fn fork(&self) -> Option<Box<dyn Policy + Send>> {
        let (inner, preamble) = (self.inner.fork()?, Arc::clone(&self.preamble));
        Some(Box::new(Self { inner, preamble, is_remote: self.is_remote }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn openrouter_is_asked_to_reason_in_its_own_terms() {
        let settings: Settings = serde_json::from_value(json!({ "reasoning_effort": "high" })).unwrap();
        assert_eq!(json!(fields(&settings, true)), json!({ "reasoning": { "effort": "high" } }));
        assert_eq!(json!(fields(&settings, false)), json!({ "reasoning_effort": "high" }));
    }
}
