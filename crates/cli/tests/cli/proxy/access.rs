//! A web page from elsewhere can neither read nor change anything, and the token stays with us.

use reqwest::Method;

use super::*;

const TOKEN: &str = "moss-4-lantern-7";

const ROUTES: [(Method, &str); 6] = [
    (Method::GET, "/"),
    (Method::GET, "/health"),
    (Method::GET, "/ui/api/anything"),
    (Method::POST, CHAT),
    (Method::POST, "/v1/feedback"),
    (Method::OPTIONS, "/api/tags"),
];

fn send(served: &Served, method: Method, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request = served.request(method, path);
    Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
}

fn guarded() -> (Desk, Upstream, Served) {
    let (desk, upstream) = (Desk::new(), Upstream::start(parrot));
    let mut command = desk.command(&format!("serve --port 0 --upstream {}", upstream.url));
    let served = Served::spawn(command.env("CLOTHO_TOKEN", TOKEN));
    (desk, upstream, served)
}

#[test]
fn a_foreign_host_origin_or_site_is_refused_on_every_route() {
    let (_desk, upstream, served) = stage(parrot);
    assert!(served.url.starts_with("http://127.0.0.1:"));
    let neighbour = upstream.url.trim_end_matches("/v1");
    for header in [
        ("host", "rebound.example"),
        ("host", "127.0.0.1.rebound.example:8700"),
        ("host", "localhost.rebound.example"),
        ("origin", "https://elsewhere.example"),
        ("origin", "null"),
        ("origin", neighbour),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        for (method, path) in ROUTES {
            send(&served, method, path, &[header])
                .fails(403, if header.0 == "host" { "--token" } else { "web pages" });
        }
    }
    assert!(upstream.seen().is_empty());
}

#[test]
fn our_own_page_and_a_link_to_it_are_let_in() {
    let (_desk, _upstream, served) = stage(parrot);
    send(&served, Method::GET, "/health", &[("origin", &served.url), ("sec-fetch-site", "same-origin")]).ok();
    for host in ["localhost", "LOCALHOST:9000", "[::1]:8700"] {
        send(&served, Method::GET, "/health", &[("host", host), ("origin", &format!("http://{host}"))]).ok();
    }
    let open = |method, path, into| {
        send(&served, method, path, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", into)])
    };
    let page = open(Method::GET, "/", "document");
    assert_eq!((page.status, page.header("x-frame-options")), (200, Some("DENY")));
    for (method, path, into) in
        [(Method::GET, "/", "iframe"), (Method::POST, "/", "document"), (Method::GET, "/props", "document")]
    {
        assert_eq!(open(method, path, into).status, 403);
    }
}

#[test]
fn the_upstream_cannot_act_as_our_origin() {
    let headers = [
        "content-type: text/html",
        "access-control-allow-origin: *",
        "content-security-policy: script-src *",
        "set-cookie: theirs=1",
    ];
    let (_desk, upstream, served) = stage(move |_, wire| wire.reply(200, &headers, "<script></script>"));
    let browse = |method, path, into| {
        send(
            &served,
            method,
            path,
            &[("sec-fetch-site", "same-origin"), ("sec-fetch-dest", into), ("cookie", "ours=1")],
        )
    };
    for reply in [browse(Method::GET, "/docs", "document"), browse(Method::POST, CHAT, "empty")] {
        assert_eq!(reply.header("content-security-policy"), Some("sandbox; default-src 'none'"));
        assert_eq!(reply.header("x-content-type-options"), Some("nosniff"));
        assert_eq!((reply.header("access-control-allow-origin"), reply.header("set-cookie")), (None, None));
    }
    assert_eq!(browse(Method::GET, "/worker.js", "serviceworker").status, 404);
    assert_eq!(browse(Method::GET, "/ui/missing", "empty").status, 404);
    assert_eq!(Vec::from_iter(upstream.seen().iter().map(|seen| seen.headers.get("cookie"))), [None, None]);
}

#[test]
fn without_the_token_nothing_answers() {
    let (_desk, upstream, served) = guarded();
    for (method, path) in ROUTES {
        send(&served, method.clone(), path, &[]).fails(401, "x-clotho-token");
        for wrong in [&TOKEN[1..], &format!("{TOKEN}x")] {
            send(&served, method.clone(), path, &[("x-clotho-token", wrong)]).fails(401, "token");
            send(&served, method.clone(), &format!("/{wrong}{path}"), &[]).fails(401, "token");
        }
        send(&served, method, &format!("/{TOKEN}{path}"), &[("origin", "https://elsewhere.example")])
            .fails(403, "web pages");
    }
    assert!(upstream.seen().is_empty());
}

#[test]
fn the_token_reaches_neither_the_upstream_nor_the_store_nor_the_log() {
    let (desk, upstream, served) = guarded();
    let chat = |prefix: &str| served.posting(&format!("{prefix}{CHAT}"), ask("Hi", false));
    let prefix = format!("/{TOKEN}");
    for request in [
        chat(&prefix).bearer_auth("their-key").header("x-base-url", format!("{}{prefix}", served.url)),
        chat("").bearer_auth("their-key").header("x-clotho-token", TOKEN).header("host", "desk.example"),
        chat("").bearer_auth(TOKEN),
        chat("").header("x-api-key", TOKEN),
    ] {
        Reply::to(request).ok();
    }
    served.get(&format!("{prefix}/v1/files?key={TOKEN}")).fails(400, "only there");
    let seen = upstream.seen();
    let keys = Vec::from_iter(seen.iter().map(|seen| seen.headers.get("authorization").map(String::as_str)));
    assert_eq!(keys, [Some("Bearer their-key"), Some("Bearer their-key"), None, None]);
    assert!(
        seen.iter().all(|seen| seen.route == format!("POST {CHAT}") && !format!("{seen:?}").contains(TOKEN))
    );

    served.post(&format!("{prefix}{CHAT}"), ask(&format!("My page is at {prefix}/ now"), false)).ok();
    assert!(is_on_disk(&desk, "My page is at") && !is_on_disk(&desk, TOKEN));
    assert_eq!(served.get(&prefix).header("location"), Some(format!("{prefix}/").as_str()));
    assert_eq!(served.get(&format!("{prefix}/")).status, 200);
    assert!(!served.stop().stderr.contains(TOKEN));
}
