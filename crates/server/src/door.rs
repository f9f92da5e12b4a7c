//! A port that has been taken, with the guard before it.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::{Router, middleware};
use clotho_app::{AppError, Interrupt};
use tokio::runtime::Builder;

use crate::Settings;
use crate::guard::{self, Guard};
use crate::server::{DRAIN, cannot_listen, serve};

pub struct Door {
    listener: TcpListener,
    address: SocketAddr,
    guard: Arc<Guard>,
}

impl Door {
    pub(crate) fn open(host: &str, port: u16, token: Option<String>) -> Result<Self, AppError> {
        let wanted = Settings { host: host.into(), port, ..Settings::default() }.address()?;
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
        format!("http://{address}{}", if self.guard.token().is_some() { "/<token>" } else { "" })
    }

    /// One thread moves the bytes, so `routes` must do their work on others.
    pub(crate) fn serve(self, routes: Router, until: &Interrupt) -> Result<(), AppError> {
        let failed = |error| AppError::Failed(format!("cannot serve: {error}"));
        let router = Router::new()
            .fallback_service(routes)
            .layer(middleware::from_fn_with_state(self.guard, guard::admit));
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let served = runtime.block_on(serve(self.listener, router, until));
        runtime.shutdown_timeout(DRAIN);
        served.map_err(failed)
    }
}
