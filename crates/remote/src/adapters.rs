//! The routes by which vLLM and SGLang load and unload an adapter while they serve.

use std::time::Duration;

use clotho_core::Interrupt;
use reqwest::blocking::Client;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Url, redirect};
use serde_json::{Value, json};

use crate::retry::{Failure, Interrupted, root_cause};
use crate::{Retry, ServerType};

pub struct AdapterHost<'a> {
    pub server_type: ServerType,
    /// It ends in `/v1`.
    pub base_url: &'a str,
    pub key: Option<&'a str>,
    pub interrupt: &'a Interrupt,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LoadError(String);

impl AdapterHost<'_> {
    /// The server reads `path`. One that already has this name, as after a retry, is left as it is.
    pub fn load(&self, name: &str, path: &str) -> Result<(), LoadError> {
        self.post("load_lora_adapter", &json!({ "lora_name": name, "lora_path": path }), &["already"])
    }

    pub fn unload(&self, name: &str) -> Result<(), LoadError> {
        self.post(
            "unload_lora_adapter",
            &json!({ "lora_name": name }),
            &["cannot be found", "does not exist"],
        )
    }

    /// A refusal in `harmless` words means that all is as we want it.
    fn post(&self, route: &str, body: &Value, harmless: &[&str]) -> Result<(), LoadError> {
        let root = self.base_url.trim_end_matches('/').trim_end_matches("/v1");
        let (prefix, cure) = match self.server_type {
            ServerType::Vllm => {
                ("/v1", "--enable-lora, --max-lora-rank and VLLM_ALLOW_RUNTIME_LORA_UPDATING=True")
            }
            ServerType::Sglang => ("", "--enable-lora, --max-lora-rank and --lora-target-modules all"),
        };
        let url = Url::parse(&format!("{root}{prefix}/{route}"));
        let url = url.map_err(|_| LoadError("its `base_url` is not a URL".into()))?;
        let unreachable = |error: reqwest::Error| LoadError(root_cause(&error.without_url()));
        let client = Client::builder().redirect(redirect::Policy::none()).timeout(Duration::from_secs(300));
        let client = client.build().map_err(unreachable)?;
        Retry::default().run(self.interrupt, || {
            let request =
                client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body.to_string());
            let request = self.key.iter().fold(request, |request, key| request.bearer_auth(key));
            let response = request.send().map_err(|error| Failure::transient(unreachable(error)))?;
            let (status, headers) = (response.status(), response.headers().clone());
            let text = response.text().unwrap_or_default();
            let is_done =
                status.is_success() && !text.parse().is_ok_and(|reply: Value| reply["success"] == false);
            if is_done || harmless.iter().any(|words| text.contains(words)) {
                return Ok(());
            }
            let why = format!(
                "it answered {status}: {:.300}. It must see that path, and run with {cure}",
                text.trim()
            );
            Err(Failure::of_response(LoadError(why), status, &headers))
        })
    }
}

impl From<Interrupted> for LoadError {
    fn from(_: Interrupted) -> Self {
        Self("it was interrupted".into())
    }
}
