use std::fs;

use clotho_fixtures::{Tiny, write_reciter};
use serde_json::{Value, json};

use super::*;
use crate::Desk;

fn add_adapter(desk: &Desk, name: &str, rank: usize, base: &str) {
    let dir = desk.path(&format!("home/adapters/{name}"));
    Tiny::default().adapter(rank, 16.0).write(&dir, desk.path(base).to_str().unwrap()).unwrap();
}

/// Who answered, and with what log-probs. The prompt is long enough for the prefix cache.
fn ask(served: &Served, model: &str) -> (Value, Value) {
    let messages = json!([{ "role": "user", "content": "say red ".repeat(20) }]);
    let mut reply =
        chat(served, json!({ "model": model, "messages": messages, "logprobs": true, "n": 3 })).ok();
    (reply["model"].take(), reply["choices"].take())
}

#[test]
fn adapters_share_one_base_model_and_answer_as_they_would_alone() {
    let desk = Desk::new();
    add_adapter(&desk, "small", 2, "model");
    add_adapter(&desk, "large", 40, "model");
    let served = Served::start(&desk, "--model model --json");
    let [base, small, large] = ["gpt-4o", "clotho/small", "clotho/large"].map(|name| ask(&served, name));
    assert_eq!([&base.0, &small.0, &large.0], ["model", "clotho/small", "clotho/large"]);
    assert!(base.1 != small.1 && small.1 != large.1);
    assert_eq!(ask(&Served::start(&desk, "--model large"), "any"), large);

    add_adapter(&desk, "small", 40, "model");
    assert_eq!(ask(&served, "clotho/small").1, large.1, "an adapter that was replaced");
    let list = served.get("/v1/models").ok();
    let mut names =
        Vec::from_iter(list["data"].as_array().unwrap().iter().filter_map(|it| it["id"].as_str()));
    names.sort_unstable();
    assert_eq!(names, ["clotho/large", "clotho/live", "clotho/small", "model"]);
    assert_eq!(served.stop().stderr.matches("Loaded").count(), 1);
}

#[test]
fn guests_are_loaded_on_first_use_and_only_one_of_their_base_models_is_kept() {
    let (desk, default) = (Desk::new(), "HuggingFaceTB/SmolLM2-135M-Instruct");
    write_reciter(&desk.path(default), "Hello.").unwrap();
    add_adapter(&desk, "mine", 2, "model");
    let served = Served::start(&desk, "--json");
    let [first, again, live, back] =
        ["mine", "mine", "live", "mine"].map(|it| ask(&served, &format!("clotho/{it}")));
    assert!(first == again && first == back);
    assert!(live.0.as_str().unwrap().ends_with(default));
    assert_eq!(live.1[0]["message"]["content"], "Hello.");
    assert_eq!(served.stop().stderr.matches("Loaded").count(), 3);
}

#[test]
fn a_name_in_a_request_is_never_a_folder_or_a_hub_id() {
    let desk = Desk::new();
    add_adapter(&desk, "../outside", 2, "model");
    write_reciter(&desk.path("other"), "Hello.").unwrap();
    let served = Served::start(&desk, "--model model");
    for name in ["../outside", desk.path("home/outside").to_str().unwrap(), "other", "org/name", ""] {
        let reply = chat(&served, json!({ "model": format!("clotho/{name}") }));
        assert_eq!((reply.status, code(&reply)), (404, "model_not_found".into()), "{name}");
    }
    assert_eq!(ask(&served, "other"), ask(&served, "model"));
}

#[test]
fn a_broken_adapter_is_an_error_in_a_reply_or_a_stream_and_the_model_goes_on() {
    let desk = Desk::new();
    let mut adapter = Tiny::default().adapter(2, 2.0);
    adapter.weights.values_mut().next().unwrap().values[0] = f32::NAN;
    adapter.write(&desk.path("home/adapters/nan"), "model").unwrap();
    add_adapter(&desk, "cut", 2, "model");
    fs::write(desk.path("home/adapters/cut/adapter_model.safetensors"), "x").unwrap();
    let served = Served::start(&desk, "--model model");

    chat(&served, json!({ "model": "clotho/cut" })).fails(400, "adapter_model.safetensors");
    chat(&served, json!({ "model": "clotho/nan" })).fails(500, "NaN");
    let stream = chat(&served, json!({ "model": "clotho/nan", "stream": true })).text;
    assert!(stream.contains(r#"data: {"error":"#) && !stream.contains("[DONE]"), "{stream}");
    chat(&served, json!({})).ok();
}

#[test]
fn short_memory_shortens_the_context_or_is_refused_before_listening() {
    let desk = Desk::new();
    Tiny { context: 1 << 20, ..Tiny::default() }.write(&desk.path("model")).unwrap();
    desk.run("serve --port 0 --model model --max-memory 0.05").fails(2, &["--max-memory allows"]);
    desk.run("serve --port 0 --model model --max-memory 0.2 --max-length 1000000")
        .fails(2, &["Lower --max-length"]);
    let served = Served::start(&desk, "--model model --max-memory 0.2 --json");
    let context = served.get("/v1/models").ok()["data"][0]["max_model_len"].take();
    assert!(served.stop().stderr.contains(&format!("the context is {context} tokens, not 1048576")));
}
