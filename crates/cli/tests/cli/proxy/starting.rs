//! Settings, refusals and stopping.

use std::net::TcpListener;

use super::*;

#[test]
fn alone_it_serves_the_page_and_says_so() {
    let desk = Desk::new();
    let served = Served::start(&desk, "");
    assert_eq!(served.get("/").status, 200);
    served.post(CHAT, ask("Hi", false)).fails(404, "--upstream URL or --model");
    served.get("/api/tags").fails(404, "GET /api/tags");
    assert!(served.stop().stderr.contains("the page alone"));
}

#[test]
fn it_reads_its_section_of_the_config_and_says_which_url_to_set() {
    let (desk, upstream) = (Desk::new(), Upstream::start(parrot));
    desk.write("home/config.yaml", &format!("serve:\n  upstream: {}\n", upstream.url.trim_end_matches("v1")));
    let served = Served::start(&desk, "--json");
    served.post(CHAT, ask("Hi", false)).ok();
    let advice = format!("base URL to {}/v1", served.url);
    let stopped = served.stop();
    assert!(stopped.stderr.contains(&advice), "{}", stopped.stderr);
    let status = stopped.ok();
    assert_eq!((&status["upstream"], &status["recording"]["recorded"]), (&json!(upstream.url), &json!(1)));
}

#[test]
fn bad_settings_are_refused_before_anything_is_made() {
    let (desk, taken) = (Desk::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = taken.local_addr().unwrap().port();
    desk.write("typo.yaml", "upstraem: x\n");
    for (flags, status, phrases) in [
        ("", 1, ["is in use", "--port"]),
        (&format!("--upstream http://localhost:{port}"), 2, ["this very server", "--port"]),
        ("--upstream example", 2, ["http://", "such as"]),
        ("--host 0.0.0.0", 2, ["needs a token", "CLOTHO_TOKEN"]),
        ("--host desk", 2, ["`desk`", "IP address"]),
        ("--token a/b/c/d/e", 2, ["letters", "openssl"]),
        ("--max-memory 0", 2, ["--max-memory", "above 0"]),
        ("--config typo.yaml", 2, ["typo.yaml", "upstraem"]),
    ] {
        desk.run(&format!("serve --port {port} {flags}")).fails(status, &phrases);
    }
    assert!(!desk.path("home").exists());
}

#[test]
fn stopping_lets_a_short_reply_finish_and_records_an_endless_one_as_cancelled() {
    let (desk, _upstream, served) = stage(|seen, wire| {
        wire.stream().send(&piece("So far"));
        if seen.route.ends_with("?endless") {
            return wire.wait_for_hang_up();
        }
        std::thread::sleep(Duration::from_millis(400));
        wire.send(&finish("stop")).send(DONE).end();
    });
    let mut streams = ["?endless", "?short"]
        .map(|query| served.posting(&format!("{CHAT}{query}"), ask(query, true)).send().unwrap());
    streams.iter_mut().for_each(|stream| _ = read_to(stream, "So far"));
    assert_eq!(served.stop().status, 0);
    let ids = streams.each_ref().map(|stream| stream.headers()["x-clotho-turn"].to_str().unwrap());
    assert_eq!(ids.map(|id| turn(&desk, id)["finish_reason"].clone()), ["cancelled", "stop"]);
    read_to(&mut streams[1], DONE);
}
