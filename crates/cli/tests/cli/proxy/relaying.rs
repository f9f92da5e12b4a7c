//! What goes through, and what does not.

use std::sync::{Arc, Barrier};

use reqwest::Method;

use super::*;

#[test]
fn a_request_and_its_reply_arrive_byte_for_byte_with_their_headers() {
    const SENT: &str = r#"{ "messages":[{"role":"user","content":"caf\u00e9"}], "x_new": 1.50 }"#;
    const ANSWER: &str = "\n {\"choices\":[{\"message\":{\"content\":\"\\u00e9\"}}], \"x_cost\": 1e-7}";
    let headers = ["x-request-id: 7", "connection: x-hop", "x-hop: 1", "keep-alive: timeout=5"];
    let (_desk, upstream, served) = stage(move |_, wire| wire.reply(200, &headers, ANSWER));
    let request = served.request(Method::POST, &format!("{CHAT}?api-version=1")).body(SENT);
    let request = request.bearer_auth("the-key").header("x-new", "1").header("accept-encoding", "gzip");
    let reply = Reply::to(request.header("x-clotho-tag", "a").header("proxy-authorization", "Basic eA=="));

    assert_eq!((reply.status, reply.text.as_str()), (200, ANSWER));
    assert_eq!(
        ["x-request-id", "x-hop", "keep-alive"].map(|name| reply.header(name)),
        [Some("7"), None, None]
    );
    let Seen { route, headers, body, .. } = &upstream.seen()[0];
    assert_eq!(
        (route.as_str(), body.as_slice()),
        ("POST /v1/chat/completions?api-version=1", SENT.as_bytes())
    );
    assert_eq!([&headers["authorization"], &headers["x-new"]], ["Bearer the-key", "1"]);
    assert!(upstream.url.contains(&headers["host"]));
    for name in ["accept-encoding", "x-clotho-tag", "proxy-authorization"] {
        assert!(!headers.contains_key(name), "{name}");
    }
}

#[test]
fn a_stream_is_relayed_unchanged_and_as_it_comes() {
    let start = format!(": thinking\r\n\r\n{}", piece("Grüß"));
    let rest = format!("{}{}{DONE}: bye\n\n", piece(" dich"), finish("stop"));
    let (heard, sent) = (Arc::new(Barrier::new(2)), (start.clone(), rest.clone()));
    let told = Arc::clone(&heard);
    let (_desk, _upstream, served) = stage(move |_, wire| {
        wire.stream().send(&sent.0);
        told.wait();
        sent.1.chars().for_each(|c| _ = wire.send(&c.to_string()));
        wire.end();
    });
    let mut stream = served.posting(CHAT, ask("Hi", true)).send().unwrap();
    assert_eq!(read_to(&mut stream, &piece("Grüß")), start);
    heard.wait();
    assert_eq!(std::io::read_to_string(stream).unwrap(), rest);
}

#[test]
fn connections_to_the_upstream_are_reused_and_skip_the_systems_proxy() {
    let (desk, upstream, proxy) = (Desk::new(), Upstream::start(parrot), Upstream::start(parrot));
    let mut command = desk.command(&format!("serve --port 0 --upstream {}", upstream.url));
    let served = Served::spawn(command.env("HTTP_PROXY", proxy.url.trim_end_matches("/v1")));
    (0..10).for_each(|n| assert_eq!(served.post(CHAT, ask("Hi", n % 2 == 0)).status, 200));
    let ports = std::collections::HashSet::<_>::from_iter(upstream.seen().iter().map(|seen| seen.port));
    assert!(ports.len() < 5, "{ports:?}");
    assert!(proxy.seen().is_empty());
}

#[test]
fn a_redirect_is_the_clients_to_follow() {
    let (_desk, upstream, served) = stage(|_, wire| wire.reply(307, &["location: /elsewhere"], ""));
    let reply = served.post(CHAT, ask("Hi", false));
    assert_eq!((reply.status, reply.header("location")), (307, Some("/elsewhere")));
    assert_eq!(upstream.seen().len(), 1);
}

#[test]
fn other_routes_pass_through_and_are_counted_unless_they_are_probes() {
    let (_desk, upstream, served) = stage(|seen, wire| match seen.route.as_str() {
        "GET /props" | "POST /nowhere" => wire.reply(404, &[], "no"),
        route => wire.reply(200, &[], &format!("{route} {}", String::from_utf8_lossy(&seen.body))),
    });
    for query in ["key=one", "key=two"] {
        let path = format!("/v1/embeddings?{query}");
        assert_eq!(served.post(&path, json!([1])).text, format!("POST {path} [1]"));
    }
    assert_eq!(served.post("/api/chat", json!({})).text, "POST /api/chat {}");
    assert_eq!(served.get("/api/tags").text, "GET /api/tags ");
    assert_eq!(served.get("/v1/models").text, "GET /v1/models ");
    assert_eq!((served.get("/props").status, served.post("/nowhere", json!({})).status), (404, 404));
    assert!(upstream.seen().iter().all(|seen| !seen.headers.contains_key("transfer-encoding")));

    let health = served.get("/health").ok();
    let counted =
        json!([{ "route": "POST /api/chat", "count": 1 }, { "route": "POST /v1/embeddings", "count": 2 }]);
    assert_eq!((&health["unrecorded"], &health["recording"]["recorded"]), (&counted, &json!(0)));
}

#[test]
fn with_both_flags_the_models_name_picks_the_route() {
    let desk = Desk::new();
    let upstream = Upstream::start(|seen, wire| match seen.route.as_str() {
        "GET /v1/models" => wire.json(200, json!({ "object": "list", "data": [{ "id": "m" }] })),
        _ => parrot(seen, wire),
    });
    let served = Served::start(&desk, &format!("--model model --threads 1 --upstream {}", upstream.url));
    let models = served.get("/v1/models").ok();
    assert_eq!(models["data"][0]["id"], "m");
    let name = &models["data"][1]["id"];
    assert_eq!(served.get(&format!("/v1/models/{}", name.as_str().unwrap())).ok(), models["data"][1]);

    let local = json!({ "model": name, "messages": [{ "role": "user", "content": "say" }], "max_tokens": 3 });
    let reply = served.post(CHAT, local.clone());
    let recorded = trajectory(&desk, &reply);
    assert_eq!(recorded["source"], "local");
    assert_eq!(recorded["turns"][0]["reply"]["content"], reply.ok()["choices"][0]["message"]["content"]);
    served.post("/v1/messages", local).fails(400, "Use /v1/chat/completions");
    assert_eq!(upstream.seen().len(), 1);
    assert_eq!(trajectory(&desk, &served.post(CHAT, ask("Hi", false)))["source"], "proxy");
}
