//! `clotho serve`: what it opens, and its routes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use clotho_app::{App, AppError};
use tokio::runtime::Builder;

use crate::door::Door;
use crate::error::ApiError;
use crate::health::{self, Status};
use crate::local::Local;
use crate::proxy::{self, Proxy};
use crate::settings::address_of;
use crate::upstream::Upstream;
use crate::{Settings, feedback, page, tinker};

pub struct Server {
    app: Arc<App>,
    door: Door,
    proxy: Arc<Proxy>,
}

impl Server {
    /// Checks the settings, takes the port and loads the model, in that order: the slowest comes last.
    pub fn open(app: &Arc<App>, settings: Settings) -> Result<Self, AppError> {
        let (wanted, options) = (address_of(&settings.host, settings.port)?, settings.local()?);
        let upstream = settings.upstream.map(|url| Upstream::new(&url, wanted)).transpose()?;
        let door = Door::open(wanted, settings.token.or_else(|| app.key("CLOTHO_TOKEN")))?;
        let recorder = app.recorder()?;
        let proxy = Proxy {
            app: Arc::clone(app),
            local: Local::open(app, &options)?,
            model: options.model,
            upstream,
            token: door.token().map(str::to_owned),
            recorder,
            unrecorded: Default::default(),
        };
        Ok(Self { app: Arc::clone(app), door, proxy: proxy.into() })
    }

    pub fn address(&self) -> SocketAddr {
        self.door.address()
    }

    /// Where the page is.
    pub fn url(&self) -> String {
        self.door.url()
    }

    pub fn status(&self) -> Status {
        Status::of(&self.proxy)
    }

    /// Serves until it is interrupted, and says how that went.
    pub fn run(self) -> Result<Status, AppError> {
        // The recorder has a thread of its own, and needs a core for it under load.
        let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
        let routes = self.routes();
        self.door.serve(routes, Builder::new_multi_thread().worker_threads(workers), self.app.interrupt())?;
        Ok(Status::of(&self.proxy))
    }

    fn routes(&self) -> Router {
        Router::new()
            .route("/health", get(health::report))
            .route("/v1/feedback", post(feedback::rate).with_state(Arc::clone(&self.app)))
            .fallback(proxy::answer)
            .with_state(Arc::clone(&self.proxy))
            .merge(page::routes(Arc::clone(&self.app)))
            .merge(tinker::routes(self.proxy.local.tinker(), self.door.token()))
            .method_not_allowed_fallback(wrong_method)
    }
}

async fn wrong_method(method: Method) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("this route takes no {method}; see the Allow header"),
    )
}
