//! HTTP: the proxy, the local endpoint and the page.

pub mod atropos;
mod body;
mod door;
mod error;
mod feedback;
mod guard;
mod health;
mod local;
mod page;
mod proxy;
mod server;
mod settings;
mod tinker;
mod upstream;

pub use door::{Door, raised};
pub use health::Status;
pub use server::Server;
pub use settings::Settings;
