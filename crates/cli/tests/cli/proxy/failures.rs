//! A failure reaches the client as one, and the store as one.

use std::sync::mpsc;

use reqwest::Method;

use super::*;

#[track_caller]
fn assert_stored_as_failure(desk: &Desk, reply: &Reply, cause: &str) -> Value {
    let turn = turn(desk, turn_id(reply));
    assert_eq!(turn["finish_reason"], "error");
    assert!(turn["error"].as_str().unwrap().contains(cause), "{turn}");
    turn
}

#[test]
fn an_upstreams_error_is_relayed_as_it_is() {
    const BODY: &str = r#"{"error": {"message": "slow down", "x": 1}}"#;
    let (desk, _upstream, served) = stage(|_, wire| wire.reply(429, &["retry-after: 3"], BODY));
    for stream in [false, true] {
        let reply = served.post(CHAT, ask("Hi", stream));
        assert_eq!((reply.status, reply.text.as_str(), reply.header("retry-after")), (429, BODY, Some("3")));
        assert_stored_as_failure(&desk, &reply, "HTTP 429: slow down");
    }
}

#[test]
fn a_dead_upstream_is_a_502_that_names_it() {
    // The near end of a connection holds a port on which nobody can be listening.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (desk, url) = (Desk::new(), format!("http://{}/v1", holder.local_addr().unwrap()));
    let served = Served::start(&desk, &format!("--upstream {url}"));
    let reply = served.post(CHAT, ask("Hi", true));
    reply.fails(502, &format!("cannot reach the upstream, {url}"));
    assert_stored_as_failure(&desk, &reply, "cannot reach");
    served.get("/v1/models").fails(502, "Check that it is running");
}

#[test]
fn a_plain_reply_that_breaks_off_or_never_starts_is_a_502() {
    for (sent, cause) in
        [("HTTP/1.1 200 \r\ncontent-length: 99\r\n\r\n{\"choi", "hung up"), ("", "gave no answer")]
    {
        let (desk, _upstream, served) = stage(move |_, wire| _ = wire.raw(sent));
        let reply = served.post(CHAT, ask("Hi", false));
        reply.fails(502, cause);
        assert_stored_as_failure(&desk, &reply, cause);
    }
}

#[test]
fn a_dropped_stream_ends_with_an_error_event_in_place_of_the_torn_one() {
    for (politely, cause) in [(false, "hung up"), (true, "ended before")] {
        let (desk, _upstream, served) = stage(move |_, wire| {
            wire.stream().send(&piece("Half")).send("data: {\"choi");
            if politely {
                wire.end();
            }
        });
        let reply = served.post(CHAT, ask("Hi", true));
        let last = reply.text.strip_prefix(&(piece("Half") + "data: ")).unwrap();
        assert!(
            serde_json::from_str::<Value>(last).unwrap()["error"]["message"]
                .as_str()
                .unwrap()
                .contains(cause)
        );
        assert_eq!(assert_stored_as_failure(&desk, &reply, cause)["reply"]["content"], "Half");

        for (path, request) in
            [("/v1/messages", ask("Hi", true)), ("/v1/responses", json!({ "input": "Hi" }))]
        {
            let reply = served.post(path, request);
            assert!(reply.text.contains("\n\nevent: error\ndata: {\"type\":\"error\""), "{}", reply.text);
            assert_stored_as_failure(&desk, &reply, cause);
        }
    }
}

#[test]
fn an_error_inside_a_200_is_relayed_and_is_no_success() {
    let error = json!({ "error": { "message": "out of memory" } });
    let sent = piece("Half") + &event(error) + DONE;
    let expected = sent.clone();
    let (desk, _upstream, served) = stage(move |_, wire| wire.stream().send(&sent).end());
    let reply = served.post(CHAT, ask("Hi", true));
    assert_eq!(reply.text, expected);
    assert_stored_as_failure(&desk, &reply, "out of memory");
}

#[test]
fn a_client_that_hangs_up_cancels_the_upstreams_work() {
    let (hung_up, noticed) = mpsc::channel();
    let (desk, upstream, served) = stage(move |seen, wire| {
        if !seen.route.ends_with("?silent") {
            wire.stream().send(&piece("So far"));
        }
        wire.wait_for_hang_up();
        hung_up.send(()).unwrap();
    });
    let mut stream = served.posting(CHAT, ask("Hi", true)).send().unwrap();
    let id = stream.headers()["x-clotho-turn"].to_str().unwrap().to_owned();
    read_to(&mut stream, "So far");
    drop(stream);

    let mut socket = std::net::TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    let body = ask("Anyone there?", false).to_string();
    let request = format!(
        "POST {CHAT}?silent HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    std::io::Write::write_all(&mut socket, request.as_bytes()).unwrap();
    eventually(|| upstream.seen().len() == 2);
    drop(socket);

    (0..2).for_each(|_| noticed.recv_timeout(Duration::from_secs(60)).unwrap());
    eventually(|| served.get("/health").ok()["recording"]["recorded"] == 2);
    let turn = turn(&desk, &id);
    assert_eq!([&turn["finish_reason"], &turn["reply"]["content"]], ["cancelled", "So far"]);
    assert_eq!(desk.run("show 2").ok()["faults"], json!(["cancelled"]));
}

#[test]
fn an_oversized_body_is_a_413_and_a_large_one_is_not() {
    let (_desk, upstream, served) = stage(parrot);
    Reply::to(served.request(Method::POST, CHAT).body(vec![b' '; (64 << 20) + 1])).fails(413, "64 MiB");
    assert!(upstream.seen().is_empty());
    let padded = ask("Hi", false).to_string() + &" ".repeat(3 << 20);
    assert!(Reply::to(served.request(Method::POST, CHAT).body(padded)).header("x-clotho-turn").is_some());
    assert_eq!(served.get("/health").ok()["recording"]["recorded"], 1);
}

#[test]
fn a_request_that_only_the_upstream_understands_is_answered_and_reported() {
    let (_desk, _upstream, served) = stage(parrot);
    let reply = served.post("/v1/completions", json!({ "prompt": [1, 2, 3] }));
    assert_eq!((reply.status, reply.header("x-clotho-turn")), (200, None));
    assert!(reply.header("x-clotho-error").unwrap().contains("`prompt`"));
    assert_eq!(
        served.get("/health").ok()["unrecorded"],
        json!([{ "route": "POST /v1/completions", "count": 1 }])
    );
    assert!(served.stop().stderr.contains("answered but not recorded"));
}

#[test]
fn a_request_that_comes_back_round_is_stopped() {
    // The upstream is a gateway that hands the request back, headers and all.
    let (_desk, upstream, served) = stage(parrot);
    served.post(CHAT, ask("Hi", false)).ok();
    let via = format!("{}, 1.1 gateway", upstream.seen()[0].headers["via"]);
    Reply::to(served.posting(CHAT, ask("Hi", false)).header("via", via))
        .fails(508, "leads back to this server");
    assert_eq!(upstream.seen().len(), 1);
}
