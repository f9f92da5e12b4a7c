//! The servers that speak Atropos: its trajectory API, and the policy of a run that environments feed.
//!
//! One thread moves the bytes of each, so their routes must do their work on others.

mod body;
mod routes;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use clotho_app::feeding::{Address, Port, Service};
use clotho_app::queue::{Limits, Queue, Report};
use clotho_app::{App, AppError, Interrupt};
use serde::{Deserialize, Serialize};
use tokio::runtime::Builder;

use crate::door::Door;
use crate::settings::address_of;

const MB: f64 = (1 << 20) as f64;
const MAX_BODY: f64 = 256.0 * MB;

/// The `api:` section of a config file, which the flags of the same names override.
#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub token: Option<String>,
    pub queue: String,
    /// Both in MB.
    pub max_queue: f64,
    pub max_body: f64,
    /// In seconds.
    pub max_wait: f64,
}

impl Default for Settings {
    fn default() -> Self {
        let Limits { bytes, patience } = Limits::default();
        Self {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: 8000,
            token: None,
            queue: "default".into(),
            max_queue: bytes as f64 / MB,
            max_body: MAX_BODY / MB,
            max_wait: patience.as_secs_f64(),
        }
    }
}

/// Starts one of a run's servers, on a thread of its own.
pub fn listen(service: Service, Address { host, port, token }: Address) -> Result<Port, AppError> {
    let routes = match service {
        Service::Api(queue) => routes::routes(queue, MAX_BODY as usize, false),
        Service::Policy(learner) => crate::local::learner::routes(learner),
    };
    let (door, stop) = (Door::open(address_of(&host, port)?, token)?, Interrupt::default());
    let (url, number, until) = (door.url(), door.address().port(), stop.clone());
    // If it fails, no group comes, and the run says so.
    let thread = std::thread::Builder::new()
        .spawn(move || _ = door.serve(routes, &mut Builder::new_current_thread(), &until));
    let thread =
        thread.map_err(|error| AppError::Failed(format!("cannot start a server's thread: {error}")))?;
    Ok(Port { url, number, stop, thread: Some(thread) })
}

/// `clotho api`.
pub struct Api {
    app: Arc<App>,
    door: Door,
    queue: Arc<Queue>,
    max_body: usize,
}

impl Api {
    pub fn open(app: &Arc<App>, settings: Settings) -> Result<Self, AppError> {
        let Settings { host, port, token, queue, max_queue, max_body, max_wait } = settings;
        for (flag, value) in [("max-queue", max_queue), ("max-body", max_body), ("max-wait", max_wait)] {
            if value <= 0.0 || value > 1e9 {
                return Err(AppError::Input(format!(
                    "--{flag} is {value}; it must be above 0, and at most 1000000000"
                )));
            }
        }
        let door = Door::open(address_of(&host, port)?, token.or_else(|| app.key("CLOTHO_TOKEN")))?;
        let limits = Limits { bytes: (max_queue * MB) as u64, patience: Duration::from_secs_f64(max_wait) };
        let queue = Arc::new(app.queue(&queue, limits)?);
        Ok(Self { app: Arc::clone(app), door, queue, max_body: (max_body * MB) as usize })
    }

    pub fn door(&self) -> &Door {
        &self.door
    }

    /// Serves until it is interrupted, and says what is left.
    pub fn run(self) -> Result<Report, AppError> {
        let routes =
            routes::routes(Arc::clone(&self.queue), self.max_body, !self.door.address().ip().is_loopback());
        self.door.serve(routes, &mut Builder::new_current_thread(), self.app.interrupt())?;
        Ok(self.queue.close())
    }
}
