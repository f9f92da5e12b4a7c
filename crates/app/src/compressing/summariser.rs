//! The model that writes summaries, local or behind an endpoint.

use std::num::NonZero;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use clotho_core::{Message, Policy, PolicyError, ReplyRequest, Role, StopReason, split_thinking};
use clotho_datasets::compress::Summary;
use clotho_remote::Retry;

use super::settings::{Settings, Summarization};
use crate::{App, AppError, Remote, Result, lock};

/// After this many failures in a row the summariser is down, and each further row would wait in vain.
const MOST_FAILURES: usize = 100;

pub(super) struct Summariser {
    policy: Mutex<Box<dyn Policy + Send>>,
    /// How many can be asked at once.
    pub concurrency: usize,
    max_tokens: usize,
    temperature: f32,
    seed: u64,
    failures: AtomicUsize,
    has_answered: AtomicBool,
}

impl Summariser {
    /// `machine` says how a local model may run.
    pub fn open(
        app: &App,
        settings: &Settings,
        machine: &crate::settings::Settings,
        seed: u64,
    ) -> Result<Option<Self>> {
        let Summarization { model, base_url, api_key_env, temperature, max_retries, retry_delay } =
            &settings.summarization;
        let Some(model) = model.clone() else { return Ok(None) };
        let one = NonZero::<usize>::MIN;
        let (policy, concurrency): (Box<dyn Policy + Send>, _) = if let Some(base_url) = base_url.clone() {
            let retry = Retry {
                retries: max_retries.saturating_sub(1),
                first_delay: Duration::from_secs_f32(*retry_delay),
            };
            let timeout = Some(Duration::from_secs_f32(settings.processing.per_trajectory_timeout));
            let remote = Remote {
                base_url,
                model,
                key_env: api_key_env.clone(),
                timeout,
                retry: Some(retry),
                ..Remote::default()
            };
            (Box::new(app.endpoint(&remote, "compress", one)?), settings.processing.max_concurrent_requests)
        } else {
            let hint = |error: AppError| match error.is_input() {
                true => AppError::Input(format!(
                    "{error}.\nIf the summariser is at an endpoint, give its --base-url"
                )),
                false => error,
            };
            (app.resident(&model, machine, one).map_err(hint)?, one)
        };
        Ok(Some(Self {
            policy: Mutex::new(policy),
            concurrency: concurrency.get(),
            // A model may think first.
            max_tokens: 2 * settings.compression.summary_target_tokens.get(),
            temperature: *temperature,
            seed,
            failures: AtomicUsize::new(0),
            has_answered: AtomicBool::new(false),
        }))
    }

    pub fn is_down(&self) -> bool {
        self.failures.load(Ordering::Relaxed) >= MOST_FAILURES
    }

    /// Whether it went down, or was asked and never answered.
    pub fn has_failed(&self) -> bool {
        self.is_down()
            || self.failures.load(Ordering::Relaxed) > 0 && !self.has_answered.load(Ordering::Relaxed)
    }

    pub fn ask(&self, prompt: String) -> Result<Summary, String> {
        let messages = [Message::new(Role::User, prompt)];
        let request = ReplyRequest {
            temperature: self.temperature,
            seed: self.seed,
            ..ReplyRequest::new(&messages, self.max_tokens)
        };
        let mut policy = lock(&self.policy);
        let replies = match policy.fork() {
            Some(mut own) => {
                drop(policy);
                own.reply(&[request])
            }
            None => policy.reply(&[request]),
        };
        match replies {
            Err(PolicyError::Backend(_)) => _ = self.failures.fetch_add(1, Ordering::Relaxed),
            _ => {
                self.failures.store(0, Ordering::Relaxed);
                self.has_answered.store(true, Ordering::Relaxed);
            }
        }
        let reply =
            replies.map_err(|error| error.to_string())?.pop().ok_or("the summariser gave no reply")?;
        match (split_thinking(&reply.text).1.trim(), reply.stop == StopReason::Length) {
            ("", true) => {
                Err("the summariser ran out of tokens before it began; raise summary_target_tokens, \
                               or choose a model with a longer context"
                    .into())
            }
            (text, is_cut) => Ok(Summary { text: text.into(), is_cut }),
        }
    }
}
