//! `serve`, in front of a scripted upstream.

mod served;

pub use served::{Reply, Served};

use crate::Desk;

#[test]
fn alone_it_serves_the_page_and_stops_in_order() {
    let desk = Desk::new();
    let served = Served::start(&desk, "--json");
    assert_eq!(served.get("/health").ok()["status"], "ok");
    assert!(served.stop().stderr.contains("the page alone"));
}
