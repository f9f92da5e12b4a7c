//! HTTP: the proxy, the local endpoint and the page.

pub mod atropos;
mod body;
mod door;
pub mod error;
mod feedback;
mod guard;
mod health;
pub mod local;
pub mod page;
mod proxy;
mod server;
mod settings;
mod tinker;
mod upstream;

pub use door::Door;
pub use health::Status;
pub use server::{Server, raised};
pub use settings::Settings;
