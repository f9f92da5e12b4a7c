//! Input past a limit of `docs/limits.md` is refused with the cause, and harms nothing.
//! `bench/run limits` has the time and the memory that it takes.

use super::*;
use crate::proxy::{Reply, Served};

#[test]
fn a_row_that_is_too_deep_or_too_crowded_is_skipped_and_its_neighbours_are_kept() {
    let desk = Desk::new();
    let row =
        |text: &str, more: &str| format!(r#"{{"prompt": "{text}", "completion": "ok", "more": {more}}}"#);
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let crowded = format!("[{}0]", "0,".repeat(4_000_000));
    desk.write("a.jsonl", &[row("a", "0"), row("b", &deep), row("c", &crowded), row("d", "0")].join("\n"));
    let done = desk.run("import a.jsonl").ok();
    assert_eq!(
        json!([done["added"], done["places"][0]["line"], done["places"][1]["line"]]),
        json!([2, 2, 3])
    );
}

#[test]
fn a_template_that_never_ends_is_stopped() {
    let desk = Desk::new();
    let loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}";
    let loops = format!("{loops}{}", "{% endfor %}".repeat(3));
    desk.write("model/chat_template.jinja", &loops);
    desk.train("--steps 1").fails(2, &["template", "even on one short message"]);
    assert!(!desk.path("home/runs").exists());

    let on_some = format!("{{% if messages[1] %}}{loops}{{% endif %}}{{{{ messages[0].content }}}}");
    desk.write("model/chat_template.jinja", &on_some);
    let (served, say) = (Served::start(&desk, "--model model"), json!({ "role": "user", "content": "say" }));
    let chat =
        |messages| served.post("/v1/chat/completions", json!({ "messages": messages, "max_tokens": 1 }));
    chat(json!([say, say])).fails(400, "too much work on these messages");
    chat(json!([say])).ok();
}

#[test]
fn a_crowded_or_deep_body_is_refused_on_every_kind_of_route_and_serving_goes_on() {
    let desk = Desk::new();
    let served = Served::start(&desk, "--model model");
    let (crowded, deep) = (format!("[{}0]", "0,".repeat(4_000_000)), "[".repeat(5000));
    for path in ["/v1/chat/completions", "/v1/feedback", "/api/v1/create_session", "/ui/api/ratings"] {
        let send = |body: &str| Reply::to(served.posting(path, Value::Null).body(body.to_owned()));
        send(&crowded).fails(413, "commas and brackets");
        assert!([400, 422].contains(&send(&deep).status), "{path}");
    }
    served.post("/v1/completions", json!({ "prompt": "say", "max_tokens": 1 })).ok();
}

#[test]
fn a_check_of_absurd_size_is_refused() {
    let line = format!("env check yes.jsonl --reward exact --model model --group-size {}", usize::MAX);
    Desk::new().run(&line).fails(2, &["lower --items or --group-size"]);
}
