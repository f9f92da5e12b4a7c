//! `clotho ask`, on a scripted model.

use super::*;
use crate::agents::{calls, messages};
use crate::proxy::upstream::Upstream;

/// It selects, starts, waits and gets the results, and then says what it was last told.
fn trainer() -> Upstream {
    Upstream::start(|request, wire| {
        let messages = messages(&request.body);
        let last = &messages[messages.len() - 1];
        let told = last["content"].as_str().unwrap().parse::<Value>().unwrap_or_default();
        let run = json!({ "run_id": told["run_id"] });
        let message = match ["history", "error", "ended", "logs", "file_path"]
            .into_iter()
            .find(|key| told.get(key).is_some())
        {
            None => calls(&[("rl_select_environment", json!({ "name": "yes" }))]),
            Some("file_path") => calls(&[("rl_start_training", json!({}))]),
            Some("logs") => calls(&[("rl_wait_for_run", run)]),
            Some("ended") => calls(&[("rl_get_results", run)]),
            Some("history") => says(&format!("Success is {}.", told["after"]["success"])),
            Some(_) => says(told["error"].as_str().unwrap()),
        };
        wire.json(200, json!({ "choices": [{ "index": 0, "message": message, "finish_reason": "stop" }] }));
    })
}

#[test]
fn it_trains_and_answers_but_starts_no_run_unasked() {
    let (desk, model) = (Desk::for_agents(), trainer());
    let _tidy = Tidy(&desk);
    let ask = |flags: &str, typed: &str| {
        desk.write("typed", typed);
        let mut command = desk.command(&format!("ask --model m --base-url {} {flags}", model.url));
        Outcome::of(command.stdin(fs::File::open(desk.path("typed")).unwrap()))
    };
    let declined = ask("Train", "");
    assert!(declined.stderr.contains("Train model on yes for 25 steps"), "{}", declined.stderr);
    assert!(
        declined.ok()["answer"].as_str().unwrap().contains("declined") && !desk.path("home/runs").exists()
    );

    let answered = ask("Train --yes", "").ok();
    let after = &desk.run("run results").ok()["after"]["success"];
    assert_eq!(json!([answered["answer"], answered["turns"]]), json!([format!("Success is {after}."), 5]));

    let answers = ask("", "Train\nn\nTrain after all\nY\n").ok()["answers"].take();
    assert_eq!(answers[1]["answer"], answered["answer"]);
    assert!(messages(&model.seen().last().unwrap().body).iter().any(|message| message["content"] == "Train"));
    ask("Train --max-iterations 1", "").fails(1, &["--max-turns"]);
}
