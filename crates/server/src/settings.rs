//! The `serve:` section of a config file, which the flags of the same names override.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZero;

use clotho_app::{AppError, serving};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub host: String,
    pub port: u16,
    pub upstream: Option<String>,
    pub token: Option<String>,
    pub model: Option<String>,
    pub backend: serving::BackendKind,
    pub threads: Option<NonZero<usize>>,
    pub kernels: Option<String>,
    pub max_memory: Option<f64>,
    pub max_length: Option<NonZero<usize>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: 8700,
            upstream: None,
            token: None,
            model: None,
            backend: serving::BackendKind::Local,
            threads: None,
            kernels: None,
            max_memory: None,
            max_length: None,
        }
    }
}

impl Settings {
    pub(crate) fn local(&self) -> Result<serving::Options, AppError> {
        if let Some(limit) = self.max_memory.filter(|limit| *limit <= 0.0) {
            return Err(AppError::Input(format!("--max-memory is {limit}; it must be above 0")));
        }
        if let Some(threads) = self.threads.filter(|threads| threads.get() > 1024) {
            return Err(AppError::Input(format!("--threads is {threads}; it must be from 1 to 1024")));
        }
        Ok(serving::Options {
            model: self.model.clone(),
            backend: self.backend,
            threads: self.threads,
            kernels: self.kernels.clone(),
            max_memory: self.max_memory,
            max_length: self.max_length.map(NonZero::get),
        })
    }
}

pub(crate) fn address_of(host: &str, port: u16) -> Result<SocketAddr, AppError> {
    let ip = ip_of(host).ok_or_else(|| {
        AppError::Input(format!(
            "--host is `{host}`; give an IP address of this machine, or 0.0.0.0 for all of them"
        ))
    })?;
    Ok(SocketAddr::new(ip, port))
}

/// The address that a host stands for whatever DNS says: its own, if it is one, or `localhost`'s.
pub(crate) fn ip_of(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    host.trim_start_matches('[').trim_end_matches(']').parse().ok().map(|ip: IpAddr| ip.to_canonical())
}
