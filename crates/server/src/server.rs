//! Listening, routing and stopping.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use clotho_app::{App, AppError, Interrupt};
use tokio::runtime::Builder;

use crate::error::ApiError;
use crate::guard::{self, Guard};
use crate::health::{self, Status};
use crate::local::Local;
use crate::proxy::{self, Proxy};
use crate::upstream::Upstream;
use crate::{Settings, feedback, page, tinker};

/// How long replies under way may go on after Ctrl-C. Those that outlast it are recorded as cancelled.
pub(crate) const DRAIN: Duration = Duration::from_secs(3);

pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
    proxy: Arc<Proxy>,
}

impl Server {
    /// Checks the settings, takes the port and loads the model, in that order: the slowest comes last.
    pub fn open(app: &Arc<App>, settings: Settings) -> Result<Self, AppError> {
        let (wanted, options) = (settings.address()?, settings.local()?);
        let guard = Guard::new(wanted.ip(), settings.token.or_else(|| app.key("CLOTHO_TOKEN")))?;
        let upstream = settings.upstream.map(|url| Upstream::new(&url, wanted)).transpose()?;
        let listener = TcpListener::bind(wanted).map_err(|error| cannot_listen(wanted, &error))?;
        let address = listener.local_addr().map_err(|error| cannot_listen(wanted, &error))?;
        let recorder = app.recorder()?;
        let proxy = Proxy {
            app: Arc::clone(app),
            local: Local::open(app, &options)?,
            model: options.model,
            upstream,
            token: guard.token().map(str::to_owned),
            recorder,
            unrecorded: Default::default(),
        };
        Ok(Self { app: Arc::clone(app), listener, address, guard: guard.into(), proxy: proxy.into() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where the page is, with `<token>` in place of any token, since this ends up in logs.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}{}", if self.guard.token().is_some() { "/<token>" } else { "" })
    }

    pub fn status(&self) -> Status {
        Status::of(&self.proxy)
    }

    /// Serves until it is interrupted, and says how that went.
    pub fn run(self) -> Result<Status, AppError> {
        let failed = |error| AppError::Failed(format!("cannot serve: {error}"));
        // The recorder has a thread of its own, and needs a core for it under load.
        let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
        let runtime = Builder::new_multi_thread().worker_threads(workers).enable_all().build();
        let (runtime, router) = (runtime.map_err(failed)?, self.router());
        let served = runtime.block_on(serve(self.listener, router, self.app.interrupt()));
        runtime.shutdown_timeout(DRAIN);
        served.map(|()| Status::of(&self.proxy)).map_err(failed)
    }

    fn router(&self) -> Router {
        let routes = Router::new()
            .route("/health", get(health::report))
            .route("/v1/feedback", post(feedback::rate).with_state(Arc::clone(&self.app)))
            .fallback(proxy::answer)
            .with_state(Arc::clone(&self.proxy))
            .merge(page::routes(Arc::clone(&self.app)))
            .merge(tinker::routes(self.proxy.local.tinker(), self.guard.token()))
            .method_not_allowed_fallback(wrong_method);
        // The guard stands outside the routes, since it takes the token off the path.
        let guard = middleware::from_fn_with_state(Arc::clone(&self.guard), guard::admit);
        Router::new().fallback_service(routes).layer(guard)
    }
}

async fn wrong_method(method: Method) -> ApiError {
    ApiError::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("this route takes no {method}; see the Allow header"),
    )
}

pub(crate) async fn serve(listener: TcpListener, router: Router, interrupt: &Interrupt) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    // Nagle's algorithm would hold each token back until the last was acknowledged.
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|socket| _ = socket.set_nodelay(true));
    let serving =
        axum::serve(listener, router.into_make_service()).with_graceful_shutdown(raised(interrupt.clone()));
    let impatience = async {
        raised(interrupt.clone()).await;
        tokio::time::sleep(DRAIN).await;
    };
    tokio::select! {
        served = serving => served,
        () = impatience => Ok(()),
    }
}

pub async fn raised(interrupt: Interrupt) {
    while !interrupt.is_raised() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub(crate) fn cannot_listen(address: SocketAddr, error: &io::Error) -> AppError {
    let port = address.port();
    match error.kind() {
        ErrorKind::AddrInUse => AppError::Failed(format!(
            "port {port} is in use, perhaps by another `clotho`. Stop that, or choose another with --port"
        )),
        ErrorKind::AddrNotAvailable => AppError::Input(format!(
            "{} is not an address of this machine. Give --host one that is, or 0.0.0.0 for all of them",
            address.ip()
        )),
        _ => AppError::Failed(format!("cannot listen on {address}: {error}. Try another --port, above 1023")),
    }
}
