//! HTTP: the proxy, the local endpoint and the page.

pub mod error;
pub mod local;
pub mod page;
