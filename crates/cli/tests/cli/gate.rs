//! `adapter promote` and `rollback`, and `serve --model live`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::*;
use crate::offline::prompts;
use crate::proxy::Served;

const TRIAL: &str = "--env yes.jsonl --reward exact --eval-data test.jsonl --max-tokens 6";

impl Desk {
    /// With an adapter that says `yes`, one that says `no`, and 40 test prompts that neither has seen.
    fn with_rivals() -> Self {
        let desk = Self::new();
        desk.write("no.jsonl", &rows("no"));
        desk.write_tests("test.jsonl", 40, "yes");
        for word in ["yes", "no"] {
            desk.learn(&format!("sft --data {word}.jsonl --epochs 2 --no-eval --name {word}")).ok();
        }
        desk
    }

    fn write_tests(&self, name: &str, count: usize, answer: &str) {
        let row = |prompt| json!({ "prompt": format!("{prompt} one"), "answer": answer });
        self.write_rows(name, prompts().take(count).map(row));
    }

    fn promote(&self, line: &str) -> Outcome {
        self.run(&format!("adapter promote {line} {TRIAL}"))
    }

    pub fn live(&self) -> Value {
        let adapters = self.run("adapter list").ok();
        adapters
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["live"] == true)
            .map_or(Value::Null, |it| it["name"].clone())
    }
}

impl Outcome {
    #[track_caller]
    pub fn refused(self, cause: &str) -> Value {
        assert_eq!(
            (self.status, self.json["cause"].as_str()),
            (3, Some(cause)),
            "{}{}",
            self.json,
            self.stderr
        );
        self.json
    }
}

pub fn ask(served: &Served, prompt: &str) -> Value {
    let messages = json!([{ "role": "user", "content": prompt }]);
    let body = json!({ "model": "live", "messages": messages, "temperature": 0, "max_tokens": 6 });
    served.post("/v1/chat/completions", body).ok()
}

pub fn said(reply: &Value) -> &str {
    reply["choices"][0]["message"]["content"].as_str().unwrap().trim()
}

#[test]
fn a_better_adapter_is_promoted_and_an_unchanged_or_worse_one_is_refused() {
    let desk = Desk::with_rivals();
    let promoted = desk.promote("yes").ok();
    assert!(
        promoted["outcome"] == "promoted" && promoted["evidence"]["low"].as_f64() > Some(0.5),
        "{promoted}"
    );
    assert_eq!((&promoted["evidence"]["n"], &promoted["examples"][0]["after"]), (&json!(40), &json!("yes")));

    desk.promote("yes").refused("unchanged");
    desk.run("adapter import home/adapters/yes --name copy").ok();
    desk.promote("copy").refused("unchanged");
    assert!(desk.promote("no").refused("worse")["evidence"]["high"].as_f64() < Some(0.0));
    desk.learn("sft --data yes.jsonl --model yes --steps 1 --no-eval --name same").ok();
    desk.promote("same").refused("no_gain");
    assert_eq!(desk.live(), "yes");
    assert_eq!(desk.run("adapter history").ok().as_array().unwrap().len(), 5);
}

#[test]
fn attempts_share_a_budget_and_added_evidence_is_free() {
    let desk = Desk::with_rivals();
    desk.write_tests("test.jsonl", 3, "yes");
    let few = desk.promote("yes").refused("too_little");
    assert!(
        few["needed"] == 5 && few["reason"].as_str().unwrap().contains("only 3 to ask. At best, 5 more"),
        "{few}"
    );
    assert_eq!(desk.promote("yes").refused("too_little")["repeated"], true);

    // Too few to succeed cost nothing, so this is the first attempt, and the next needs more prompts.
    desk.write_tests("test.jsonl", 9, "yes");
    assert_eq!(desk.promote("no").json["evidence"]["attempt"], 1);
    assert_eq!(desk.promote("yes").refused("too_little")["needed"], 1);
    let prompts = Vec::from_iter(prompts().take(40));
    let write = |count: usize| {
        let row = |(nth, it)| json!({ "prompt": format!("{it} one"), "answer": if nth < 5 { "red" } else { "yes" } });
        desk.write_rows("test.jsonl", prompts[..count].iter().enumerate().map(row));
    };
    write(10);
    assert_eq!(desk.promote("yes").refused("too_little")["evidence"]["attempt"], 2);
    write(40);
    assert_eq!(desk.promote("yes").ok()["evidence"]["attempt"], 2);
}

#[test]
fn replies_that_break_the_scorer_cannot_carry_a_promotion() {
    let desk = Desk::with_rivals();
    let program =
        r#"read it; case $it in *'"answer":"yes"'*) [ ${#it} -lt 400 ] && echo 1;; *) echo 0.5;; esac"#;
    let long = prompts().take(18).map(|it| format!("{it}{}", " one".repeat(60)));
    let items = Vec::from_iter(prompts().take(22).map(|it| format!("{it} one")).chain(long));
    let env = json!({ "eval_items": items, "rewards": [{ "program": program }] });
    desk.write("frail.yaml", &env.to_string());
    desk.run("adapter promote no --force").ok();
    let refused = desk.run("adapter promote yes --env frail.yaml --max-tokens 6").refused("too_little");
    assert!(refused["reason"].as_str().unwrap().contains("of its own could not be scored"), "{refused}");
}

#[test]
fn copies_of_a_prompt_and_prompts_that_were_trained_on_are_no_evidence() {
    let desk = Desk::with_rivals();
    let copies = (0..30)
        .map(|nth| json!({ "prompt": format!("say{}one one one", " ".repeat(nth + 1)), "answer": "yes" }));
    desk.write_rows("test.jsonl", copies);
    assert_eq!(desk.promote("yes").refused("too_little")["needed"], 7);

    desk.write("test.jsonl", &rows("yes"));
    let evidence = desk.promote("yes --items 5").refused("too_little")["evidence"].take();
    assert!(evidence["trained_on"].as_u64() > Some(80), "{evidence}");
}

#[test]
fn a_guard_that_gets_worse_stops_a_gain() {
    let desk = Desk::with_rivals();
    desk.run("adapter promote no --force").ok();
    desk.write_rows(
        "guard.jsonl",
        prompts().map(|it| json!({ "prompt": format!("{it} two"), "answer": "no" })),
    );
    let refused = desk.promote("yes --guard guard.jsonl").refused("guard");
    assert_eq!(refused["guards"][0]["gain"], -1.0);
    assert_eq!(
        desk.promote("yes --guard guard.jsonl --tolerance 1").ok()["guards"][0]["losses"],
        refused["guards"][0]["n"]
    );
    desk.promote("no --guard missing.jsonl").fails(2, &["missing.jsonl"]);
}

#[test]
fn force_is_recorded_and_rollback_steps_back_past_removed_adapters() {
    let desk = Desk::with_rivals();
    desk.run("adapter rollback").fails(2, &["nothing to roll back"]);
    desk.run("adapter import home/adapters/yes --name copy").ok();
    for name in ["yes", "no", "copy"] {
        assert_eq!(desk.run(&format!("adapter promote {name} --force")).ok()["outcome"], "forced");
    }
    desk.run("adapter remove copy").fails(2, &["is live", "rollback"]);
    desk.run("adapter remove no").ok();
    assert_eq!(desk.run("adapter rollback").ok()["candidate"]["adapter"], "yes");
    assert_eq!(
        desk.run("eval test.jsonl --reward exact --eval-data test.jsonl --model live").ok()["success"],
        1.0
    );
    assert_eq!(desk.run("adapter rollback").ok()["candidate"]["adapter"], Value::Null);
    assert!(desk.text("adapter history").contains("by --force"));
}

#[test]
fn the_gate_refuses_another_base_a_teacher_as_judge_and_unknown_settings() {
    let desk = Desk::with_feedback();
    desk.write_tests("test.jsonl", 40, "yes");
    desk.learn("reward --data pairs.jsonl --steps 1 --no-eval --name taste").ok();
    desk.learn("ppo --data yes.jsonl --reward model:taste --steps 1 --no-eval --name pupil").ok();
    desk.run("adapter promote pupil --env yes.jsonl --reward model:taste").fails(2, &["cannot be its judge"]);
    desk.run("adapter promote taste --force").fails(2, &["is a reward model"]);
    desk.run("adapter promote pupil --judge").fails(2, &["no judge is configured"]);
    desk.write("gate.yaml", "gate:\n  gaurds: [tickets]\n");
    desk.run("adapter promote pupil --config gate.yaml").fails(2, &["no setting `gaurds`"]);

    fs::create_dir(desk.path("other")).unwrap();
    Tiny::default().write(&desk.path("other")).unwrap();
    desk.learn("sft --data yes.jsonl --model other --epochs 2 --no-eval --name stranger").ok();
    desk.run("adapter promote pupil --force").ok();
    desk.promote("stranger").fails(2, &["is for the base model", "other", "--change-base"]);
    desk.promote("stranger --change-base").ok();
}

#[test]
fn a_server_follows_promotion_and_rollback_and_drops_no_request() {
    let desk = Desk::with_rivals();
    desk.write("home/config.yaml", "model: model\n");
    let (served, done) = (Served::start(&desk, "--model live --threads 1"), AtomicBool::new(false));
    let base = said(&ask(&served, "say one two")).to_owned();
    std::thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                ask(&served, "say red");
            }
        });
        let steps = [("promote yes --force", "yes"), ("promote no --force", "no"), ("rollback", "yes")];
        let answers = steps.map(|(command, _)| {
            let status = desk.run(&format!("adapter {command}")).status;
            (status, ask(&served, "say one two"))
        });
        done.store(true, Ordering::Relaxed);
        traffic.join().unwrap();
        for ((status, reply), (_, word)) in answers.iter().zip(steps) {
            assert_eq!((*status, said(reply)), (0, word));
            let shown = desk.run(&format!("show {}", reply["id"].as_str().unwrap())).ok();
            let turns = ["turns", "branches"].into_iter().flat_map(|side| shown[side].as_array().unwrap());
            assert!(turns.into_iter().any(|it| it["completion_id"] == reply["id"] && it["adapter"] == word));
        }
    });
    desk.run("adapter rollback").ok();
    assert_eq!(said(&ask(&served, "say one two")), base);
}

#[test]
fn a_kill_at_any_moment_leaves_a_live_model_that_the_history_agrees_with() {
    let desk = Desk::with_rivals();
    let started = std::time::Instant::now();
    desk.run("adapter promote yes --force").ok();
    let span = started.elapsed() + Duration::from_millis(5);
    for nth in 0..30 {
        let other = if desk.live() == "yes" { "no" } else { "yes" };
        let mut command = desk.command(&format!("adapter promote {other} --force"));
        let mut child = command.stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(span * nth / 25);
        _ = child.kill();
        child.wait().unwrap();
        assert!(desk.live().is_string());
        assert_eq!(desk.run("adapter history").ok()[0]["candidate"]["adapter"], desk.live());
    }

    // The narrowest moment, made by hand: the decision is written and the model is not yet switched.
    let (state, live) = (fs::read(desk.path("home/gate/live.json")).unwrap(), desk.live());
    desk.run("adapter rollback").ok();
    fs::write(desk.path("home/gate/live.json"), state).unwrap();
    assert_eq!((desk.live(), &desk.run("adapter history").ok()[0]["outcome"]), (live, &json!("forced")));
}

#[test]
fn vllm_and_sglang_follow_promotions_and_one_that_is_down_does_not_undo_them() {
    let is_up = std::sync::Arc::new(AtomicBool::new(true));
    let answers = std::sync::Arc::clone(&is_up);
    let host = crate::proxy::upstream::Upstream::start(move |request, wire| {
        match request.route.contains("unload") {
            true => wire.json(404, json!({ "message": "The lora adapter cannot be found." })),
            false => wire.json(200, json!({ "success": answers.load(Ordering::Relaxed) })),
        }
    });
    let desk = Desk::with_rivals();
    let targets = ["vllm", "sglang"]
        .map(|kind| json!({ "server_type": kind, "base_url": host.url, "adapters": "/mnt" }));
    desk.write("home/config.yaml", &json!({ "gate": { "targets": targets } }).to_string());
    let mut earlier = 0;
    let mut asked = || {
        let seen = host.seen().split_off(earlier);
        earlier += seen.len();
        Vec::from_iter(seen.iter().map(|it| format!("{} {}", it.route, String::from_utf8_lossy(&it.body))))
    };
    desk.promote("yes").ok();
    let load = r#"load_lora_adapter {"lora_name":"yes","lora_path":"/mnt/yes"}"#;
    let unload = r#"unload_lora_adapter {"lora_name":"yes"}"#;
    let expected = [("/v1", unload), ("/v1", load), ("", unload), ("", load)];
    assert_eq!(asked(), expected.map(|(prefix, rest)| format!("POST {prefix}/{rest}")));
    desk.promote("no").refused("worse");
    assert!(asked().is_empty());

    is_up.store(false, Ordering::Relaxed);
    assert!(desk.promote("no --force").stderr.contains("has not followed to `no`") && desk.live() == "no");
    desk.run("adapter deploy").fails(1, &["--enable-lora"]);
    is_up.store(true, Ordering::Relaxed);
    asked();
    desk.run("adapter rollback").ok();
    assert_eq!(asked()[2..], [format!("POST /{}", unload.replace("yes", "no")), format!("POST /{load}")]);
}
