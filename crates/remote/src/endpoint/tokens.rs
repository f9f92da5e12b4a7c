//! The routes of vLLM and SGLang that take token ids, and give back those that were drawn.

use std::sync::Arc;

use clotho_core::{BackendError, Sample, SampleRequest, SampledToken, StopReason, TokenId};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Endpoint, Error, Route, is_overflow};
use crate::ServerType;

impl Endpoint {
    /// A prompt that overflows the server's context gets an empty sample, which is cut off.
    pub fn sample(
        &self,
        server: ServerType,
        requests: &[SampleRequest],
    ) -> Result<Vec<Sample>, BackendError> {
        let mut url = self.shared.base.clone();
        let root = url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
        let (path, read): (_, fn(&Value) -> _) = match server {
            ServerType::Vllm => ("v1/completions", read_vllm),
            ServerType::Sglang => ("generate", read_sglang),
        };
        url.set_path(&format!("{root}/{path}"));
        let cure =
            "check --openai.server_type: vllm and sglang give token ids, and openai suits any other server";
        let route = Arc::new(Route { url, cure: Some(cure) });
        let bodies = requests.iter().map(|request| body(server, &self.shared.settings.model, request));
        let samples = self.each(bodies.collect(), move |shared, body, patience| {
            let read = |reply: &[u8]| read(&serde_json::from_slice(reply).ok()?);
            match shared.send(&route, body, patience, read) {
                Err(Error::Prompt(cause)) if is_overflow(&cause) => {
                    Ok(Sample { tokens: Vec::new(), stop: StopReason::Length })
                }
                outcome => outcome,
            }
        });
        samples.into_iter().map(|sample| sample.map_err(BackendError::from)).collect()
    }
}

/// Every way of narrowing the distribution is turned off, since a server takes what is left out from the
/// model's `generation_config.json`.
fn body(server: ServerType, model: &str, request: &SampleRequest) -> Value {
    let SampleRequest { prompt, max_tokens, temperature, stop_tokens, seed } = request;
    let mut options = json!({
        "temperature": temperature, "stop_token_ids": stop_tokens,
        "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1,
    });
    let seed = seed % (1 << 31);
    match server {
        ServerType::Vllm => {
            let own = json!({
                "model": model, "prompt": prompt, "max_tokens": max_tokens, "seed": seed,
                "logprobs": 0, "return_token_ids": true,
            });
            own.as_object().into_iter().flatten().for_each(|(key, value)| options[key] = value.clone());
            options
        }
        ServerType::Sglang => {
            (options["max_new_tokens"], options["sampling_seed"]) = (json!(max_tokens), json!(seed));
            // As on its OpenAI routes, an adapter is named `base:adapter`.
            let adapter = model.split_once(':').map(|(_, adapter)| adapter);
            json!({ "input_ids": prompt, "sampling_params": options, "return_logprob": true, "lora_path": adapter })
        }
    }
}

fn read_vllm(reply: &Value) -> Option<Sample> {
    let choice = &reply["choices"][0];
    let ids = Vec::<TokenId>::deserialize(&choice["token_ids"]).ok()?;
    let logprobs = Vec::<f32>::deserialize(&choice["logprobs"]["token_logprobs"]).ok()?;
    (ids.len() == logprobs.len()).then(|| sample(logprobs.into_iter().zip(ids), &choice["finish_reason"]))?
}

fn read_sglang(reply: &Value) -> Option<Sample> {
    let (info, finish) = (&reply["meta_info"], &reply["meta_info"]["finish_reason"]);
    let drawn = Vec::<(f32, TokenId, Value)>::deserialize(&info["output_token_logprobs"]).ok()?;
    sample(drawn.into_iter().map(|(logprob, id, _)| (logprob, id)), finish.get("type").unwrap_or(finish))
}

/// Nothing, if the server gave up on it.
fn sample(drawn: impl Iterator<Item = (f32, TokenId)>, finish: &Value) -> Option<Sample> {
    let tokens = drawn.map(|(logprob, id)| SampledToken { id, logprob }).collect();
    Some(Sample { tokens, stop: StopReason::deserialize(finish).ok()? })
}
