//! The page's files and its JSON. `checks/test_page.py` uses the page itself, in a browser.

use reqwest::Method;
use serde_json::{Value, json};

use crate::Desk;
use crate::proxy::{Reply, Served};

/// Imports the rows, and serves them.
fn serving(desk: &Desk, rows: &[Value]) -> Served {
    desk.write("rows.jsonl", &String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    desk.run("import rows.jsonl").ok();
    Served::start(desk, "--model model")
}

fn said(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

fn delete(served: &Served, path: &str) -> Reply {
    Reply::to(served.request(Method::DELETE, path))
}

/// The text between each `start` and the next quotation mark.
fn quoted<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(|rest| rest.split_once('"').unwrap().0)
}

#[test]
fn every_file_that_the_page_names_is_served_under_a_strict_policy() {
    let desk = Desk::new();
    let served = Served::start(&desk, "--model model --token 0123456789");
    let root = reqwest::Url::parse(&format!("{}/0123456789/", served.url)).unwrap();
    let (mut found, mut next) = (vec![root], 0);
    while let Some(url) = found.get(next).cloned() {
        let reply = served.get(url.path());
        assert_eq!(reply.status, 200, "{url}");
        let policy = reply.header("content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert_eq!(reply.header("referrer-policy"), Some("no-referrer"));
        let links = [" href=\"", " src=\"", "} from \""].into_iter().flat_map(|it| quoted(&reply.text, it));
        // Fragments are views, and only the type checker reads the types.
        for link in links.filter(|link| !link.starts_with('#') && !link.ends_with("types.js")) {
            let linked = url.join(link).unwrap();
            if !found.contains(&linked) {
                found.push(linked);
            }
        }
        next += 1;
    }
    assert!(found.iter().any(|url| url.path().ends_with("/ui/completion.js")));
}

#[test]
fn results_are_shown_with_their_calls_and_thinking_apart() {
    let call = |id| json!({ "id": id, "function": { "name": "look", "arguments": "{}" } });
    let result = |id, content| json!({ "role": "tool", "tool_call_id": id, "content": content });
    let messages = json!([
        said("user", "*hi*"),
        { "role": "assistant", "tool_calls": [call("a"), call("b"), call("c")] },
        result("b", "second"), result("a", "first"), result("z", "stray"),
        said("assistant", "<think>why</think>done"),
    ]);
    let desk = Desk::new();
    let reading = serving(&desk, &[json!({ "messages": messages })]).get("/ui/api/trajectories/1").ok();
    let [user, calling, stray, last] = &reading["steps"].as_array().unwrap()[..] else { panic!("{reading}") };
    assert_eq!(user["html"], "<p><em>hi</em></p>\n");
    let results =
        Value::from_iter(calling["calls"].as_array().unwrap().iter().map(|it| it["result"].clone()));
    assert_eq!(results, json!(["first", "second", null]));
    assert_eq!(json!([stray["text"], last["reasoning"], last["text"]]), json!(["stray", "why", "done"]));
}

#[test]
fn a_rejected_reply_is_a_branch_beside_the_chosen_one() {
    let desk = Desk::new();
    let served = serving(&desk, &[json!({ "prompt": "pick", "chosen": "this", "rejected": "that" })]);
    let reading = served.get("/ui/api/trajectories/1").ok();
    let branch = &reading["branches"][0];
    assert_eq!(branch["beside"], reading["steps"][1]["turn"]["id"]);
    assert_eq!(json!([branch["steps"][0]["text"], branch["steps"][1]]), json!(["that", null]));
}

#[test]
fn a_rating_reaches_only_as_far_as_the_rater_saw_and_can_be_undone() {
    let messages = [said("user", "a"), said("assistant", "b"), said("user", "c"), said("assistant", "d")];
    let desk = Desk::new();
    let served = serving(&desk, &[json!({ "messages": messages })]);
    let steps = served.get("/ui/api/trajectories/1").ok()["steps"].take();
    let rate = |turn: &Value| {
        served.post("/ui/api/ratings", json!({ "turn": turn, "scope": "trajectory", "rating": "good" }))
    };
    let waiting = || served.get("/ui/api/trajectories?inbox=true&offset=0").ok()["total"].take();

    rate(&steps[1]["turn"]["id"]).ok();
    assert_eq!(waiting(), 1);
    let rating = rate(&steps[3]["turn"]["id"]).ok();
    assert_eq!(waiting(), 0);
    let path = format!("/ui/api/ratings/{}", rating["id"]);
    assert_eq!(served.get(&path).status, 405);
    delete(&served, &path).ok();
    assert_eq!(waiting(), 1);
    rate(&json!("1")).fails(400, "not the id of a turn");
}

#[test]
fn a_pair_names_no_model_and_its_choice_can_be_undone() {
    let desk = Desk::new();
    let served = Served::start(&desk, "--model model");
    for seed in [1, 2] {
        let request =
            json!({ "model": "model", "messages": [said("user", "say")], "max_tokens": 200, "seed": seed });
        served.post("/v1/chat/completions", request).ok();
    }
    let pair = served.get("/ui/api/pair").ok();
    assert!(pair.is_object() && !pair.to_string().contains("model"), "{pair}");
    assert_eq!(pair["context"].as_array().unwrap().len(), 1);
    assert_eq!(served.get("/ui/api/pair?offset=1").ok(), Value::Null);

    let (path, chosen) = (format!("/ui/api/pairs/{}/choice", pair["id"]), &pair["sides"][1]["turn"]);
    served.post(&path, json!({ "chosen": chosen })).ok();
    assert_eq!(&desk.run("show 1").ok()["preferences"][0]["chosen"], chosen);
    assert_eq!(served.get("/ui/api/pair").ok(), Value::Null);
    delete(&served, &path).ok();
    assert_eq!(served.get("/ui/api/pair").ok(), pair);
}

#[test]
fn what_is_forgotten_is_not_found() {
    let desk = Desk::new();
    let served = serving(&desk, &[json!({ "prompt": "a", "completion": "b" })]);
    assert_eq!(delete(&served, "/ui/api/trajectories/1").ok()["forgotten"], json!(["1"]));
    assert_eq!(served.get("/ui/api/trajectories/1").status, 404);
}

#[test]
fn a_run_has_charts_and_its_adapter_is_offered() {
    let desk = Desk::new();
    let trained = desk.train("--steps 3 --no-eval --name three").ok();
    let served = Served::start(&desk, "--model model");
    let run = served.get(&format!("/ui/api/runs/{}", trained["run_id"].as_str().unwrap())).ok();
    assert_eq!(json!([run["step"], run["charts"][0]["title"]]), json!([3, "Reward"]));
    assert_eq!(served.get("/ui/api/adapters").ok(), json!(["three"]));
    served.get("/ui/api/runs/..%2Fadapters").fails(400, "there is no run");
}
