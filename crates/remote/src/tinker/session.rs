//! A session, which owns whatever we make on a server, and which the server ends if it hears nothing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use clotho_core::Interrupt;
use reqwest::Method;
use serde_json::json;

use super::client::{Client, Request};
use super::{Result, Settings, TinkerError};
use crate::Retry;
use crate::retry::pause;

/// The release of the SDK whose requests ours are like. SkyRL takes no later one's.
const DIALECT: &str = "0.25.0";
const HEARTBEAT: Duration = Duration::from_secs(10);

pub struct Session {
    pub(super) client: Arc<Client>,
    pub(super) id: String,
    /// Seeds are cut down to these bits. Most servers take 31 of them.
    pub(super) seed_mask: u64,
    /// Found out on the first model.
    pub(super) habits: OnceLock<Habits>,
    models: AtomicU64,
    samplers: AtomicU64,
    ended: Interrupt,
}

/// Where servers differ, and do not say so.
#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    /// A request that arrives twice under one `seq_id` is carried out once.
    pub deduplicates: bool,
    /// SkyRL's JAX back end. It takes means where the API has sums, and samples from the very arrays
    /// that it trains.
    pub is_jax: bool,
}

impl Session {
    /// A wrong address or key is found here, within seconds.
    pub fn open(settings: Settings) -> Result<Arc<Self>> {
        let client = Arc::new(Client::new(settings)?);
        let ask = |route, body| {
            let mut request = Request::json(route, &body);
            request.retry = Retry::default();
            match client.send_until(&request, &client.settings.interrupt) {
                Err(TinkerError::Refused { message, .. }) => Err(TinkerError::Input(format!(
                    "{message}; check that TINKER_BASE_URL is a Tinker server"
                ))),
                answer => Ok(answer?.json()),
            }
        };
        let config = ask("client/config", json!({ "sdk_version": DIALECT }))?;
        if config["pjwt_auth_enabled"] == true {
            client.log_in()?;
        }
        let created = ask(
            "create_session",
            json!({ "tags": ["clotho"], "user_metadata": {}, "sdk_version": DIALECT }),
        )?;
        for said in ["warning_message", "error_message"].iter().filter_map(|key| created[key].as_str()) {
            (client.settings.warn)(&format!("{} says: {said}", client.origin()));
        }
        let (id, ended) = (client.text(&created, "session_id")?, Interrupt::default());
        let (beating, beat, stopped) = (Arc::clone(&client), json!({ "session_id": id }), ended.clone());
        let heart = std::thread::Builder::new().name("heartbeat".into()).spawn(move || {
            while pause(HEARTBEAT, &stopped).is_ok() {
                beating.mention(Request::json("session_heartbeat", &beat));
            }
        });
        heart.map_err(|error| TinkerError::Failed(format!("cannot start a thread: {error}")))?;
        let seed_mask = u64::MAX >> (64 - config["seed_bits"].as_u64().unwrap_or(31).clamp(1, 64));
        let (habits, models, samplers) = Default::default();
        Ok(Arc::new(Self { client, id, seed_mask, habits, models, samplers, ended }))
    }

    pub fn origin(&self) -> String {
        self.client.origin()
    }

    /// SkyRL would quietly train the one model that it has, whichever was asked for.
    pub fn check_offers(&self, model: &str) -> Result<()> {
        let request = Request::new(Method::GET, "get_server_capabilities");
        let offer = self.client.send_until(&request, &self.client.settings.interrupt)?.json();
        let models = offer["supported_models"].as_array().into_iter().flatten();
        let names = Vec::from_iter(models.filter_map(|it| it["model_name"].as_str()));
        if names.contains(&model) {
            return Ok(());
        }
        Err(TinkerError::Input(format!(
            "{} does not have {model}; choose a --model from: {}",
            self.origin(),
            names.join(", ")
        )))
    }

    pub(super) fn next_model(&self) -> u64 {
        self.models.fetch_add(1, Ordering::Relaxed)
    }

    pub(super) fn next_sampler(&self) -> u64 {
        self.samplers.fetch_add(1, Ordering::Relaxed)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.ended.raise();
        let reason = json!({ "reason": { "type": "success" } });
        self.client.mention(Request::json(format!("sessions/{}/finish", self.id), &reason));
    }
}
