//! A port that has been taken, with the guard before it.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::serve::ListenerExt;
use axum::{Router, middleware};
use clotho_app::{AppError, Interrupt};
use tokio::runtime::Builder;

use crate::guard::{self, Guard};

/// How long replies under way may go on after Ctrl-C. Those that outlast it are recorded as cancelled.
const DRAIN: Duration = Duration::from_secs(3);

pub struct Door {
    listener: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
}

impl Door {
    pub(crate) fn open(wanted: SocketAddr, token: Option<String>) -> Result<Self, AppError> {
        let guard = Arc::new(Guard::new(wanted.ip(), token)?);
        let listener = TcpListener::bind(wanted).map_err(|error| cannot_listen(wanted, &error))?;
        let address = listener.local_addr().map_err(|error| cannot_listen(wanted, &error))?;
        Ok(Self { listener, address, guard })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// For a client on this machine, with `<token>` in place of any token, since this ends up in logs.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}{}", if self.token().is_some() { "/<token>" } else { "" })
    }

    pub(crate) fn token(&self) -> Option<&str> {
        self.guard.token()
    }

    /// `runtime` says which threads move the bytes.
    pub(crate) fn serve(
        self,
        routes: Router,
        runtime: &mut Builder,
        until: &Interrupt,
    ) -> Result<(), AppError> {
        let failed = |error| AppError::Failed(format!("cannot serve: {error}"));
        // The guard stands outside the routes, since it takes the token off the path.
        let router = Router::new()
            .fallback_service(routes)
            .layer(middleware::from_fn_with_state(self.guard, guard::admit));
        let runtime = runtime.enable_all().build().map_err(failed)?;
        let served = runtime.block_on(serve(self.listener, router, until));
        runtime.shutdown_timeout(DRAIN);
        served.map_err(failed)
    }
}

async fn serve(listener: TcpListener, router: Router, interrupt: &Interrupt) -> io::Result<()> {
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

fn cannot_listen(address: SocketAddr, error: &io::Error) -> AppError {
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
