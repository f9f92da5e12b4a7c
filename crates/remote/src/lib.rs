//! Clients of other services, with one policy for trying again.

pub mod adapters;
pub mod atropos;
pub mod dialect;
pub mod endpoint;
mod hub;
#[cfg(any(test, feature = "mock"))]
pub mod mock;
mod retry;
pub mod tinker;
pub mod wandb;

pub use hub::{Download, Hub, HubError, Push, Pushed, Repo, RepoKind};
pub use retry::Retry;

const USER_AGENT: &str = concat!("clotho/", env!("CARGO_PKG_VERSION"));

/// The inference servers whose own routes we know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ServerType {
    Vllm,
    Sglang,
}

/// The scheme, host and port. The rest of a URL may hold a password or a token.
pub fn origin(url: &str) -> Option<String> {
    Some(reqwest::Url::parse(url).ok()?.origin().ascii_serialization())
}

fn http_url(text: &str) -> Option<reqwest::Url> {
    reqwest::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether a key can go in a header. One that was pasted badly has spaces or line breaks.
fn is_sendable(key: &str) -> bool {
    key.bytes().all(|byte| byte.is_ascii_graphic())
}
