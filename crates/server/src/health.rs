//! `GET /health`: whether recording works, and what went by unrecorded.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Json;
use axum::extract::State;
use axum::http::Method;
use clotho_app::Health;
use serde::Serialize;

use crate::proxy::Proxy;

/// Paths may hold ids, so there is no end to them. Those beyond this many are counted together.
const MOST_ROUTES: usize = 50;
const LONGEST_PATH: usize = 100;

#[derive(Serialize)]
pub struct Status {
    status: &'static str,
    version: &'static str,
    pub upstream: Option<String>,
    pub model: Option<String>,
    pub recording: Health,
    unrecorded: Vec<Count>,
}

#[derive(Serialize)]
struct Count {
    route: String,
    count: u64,
}

impl Status {
    pub(crate) fn of(proxy: &Proxy) -> Self {
        let routes = proxy.unrecorded.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let recording = proxy.recorder.health();
        Self {
            status: if recording.failed == 0 { "ok" } else { "degraded" },
            version: env!("CARGO_PKG_VERSION"),
            upstream: proxy.upstream.as_ref().map(|upstream| upstream.url().to_owned()),
            model: proxy.model.clone(),
            recording,
            unrecorded: routes.into_iter().map(|(route, count)| Count { route, count }).collect(),
        }
    }
}

pub(crate) async fn report(State(proxy): State<Arc<Proxy>>) -> Json<Status> {
    Json(Status::of(&proxy))
}

/// Requests that were relayed and not recorded, by route.
#[derive(Default)]
pub(crate) struct Unrecorded(Mutex<BTreeMap<String, u64>>);

impl Unrecorded {
    /// Returns the count so far.
    pub fn count(&self, method: &Method, path: &str) -> u64 {
        let route = format!("{method} {}", &path[..path.floor_char_boundary(LONGEST_PATH)]);
        let mut routes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = routes.len() < MOST_ROUTES || routes.contains_key(&route);
        let count = routes.entry(if has_room { route } else { "other routes".into() }).or_default();
        *count += 1;
        *count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_routes_take_bounded_room_and_all_are_counted() {
        let unrecorded = Unrecorded::default();
        (0..1000)
            .for_each(|id| _ = unrecorded.count(&Method::GET, &format!("/v1/files/{id}/{}", "é".repeat(id))));
        let routes = unrecorded.0.into_inner().unwrap();
        assert_eq!((routes.len(), routes.values().sum()), (MOST_ROUTES + 1, 1000));
        assert!(routes.keys().all(|route| route.len() <= LONGEST_PATH + 4));
    }
}
