//! The routes themselves. `checks/test_tinker.py` puts the real SDK to them.

use clotho_remote::tinker::wire::{PROTOBUF, Pass, Passed, Row, Sampled, Turn};
use reqwest::Method;

use super::*;
use crate::proxy::Reply;

struct Client<'a> {
    served: &'a Served,
    session: Value,
}

impl<'a> Client<'a> {
    fn new(served: &'a Served) -> Self {
        Self { served, session: served.post("/api/v1/create_session", json!({})).ok()["session_id"].take() }
    }

    fn post(&self, route: &str, mut body: Value) -> Reply {
        body["session_id"] = self.session.clone();
        self.served.post(&format!("/api/v1/{route}"), body)
    }

    fn model(&self, nth: usize) -> String {
        let body =
            json!({ "model_seq_id": nth, "base_model": "model", "lora_config": { "rank": 2, "seed": 1 } });
        self.json(&self.post("create_model", body).ok())["model_id"].as_str().unwrap().into()
    }

    fn pass(&self, model: &str, seq_id: u64, pass: &Pass) -> Value {
        let request =
            self.served.request(Method::POST, "/api/v1/forward_backward").header("content-type", PROTOBUF);
        Reply::to(request.body(pass.encode(&Turn { model_id: model.into(), seq_id: Some(seq_id) }))).ok()
    }

    fn step(&self, model: &str, seq_id: u64) -> Value {
        self.post(
            "optim_step",
            json!({ "model_id": model, "seq_id": seq_id, "adam_params": { "learning_rate": 0.01 } }),
        )
        .ok()
    }

    fn result(&self, future: &Value) -> Vec<u8> {
        let poll = || self.served.posting("/api/v1/retrieve_future", future.clone()).send().unwrap();
        std::iter::repeat_with(poll).find(|reply| reply.status() != 408).unwrap().bytes().unwrap().into()
    }

    fn json(&self, future: &Value) -> Value {
        serde_json::from_slice(&self.result(future)).unwrap()
    }

    fn logprobs(&self, future: &Value) -> Vec<f32> {
        Passed::decode(&self.result(future)).unwrap().rows[0].values["logprobs"].clone()
    }
}

fn teach(tokens: &[u32], targets: &[u32]) -> Pass {
    let width = Some(targets.len() / tokens.len()).filter(|&width| width > 1);
    let inputs = [("weights".into(), vec![1.0; targets.len()])].into();
    let rows = vec![Row { tokens: tokens.into(), targets: targets.into(), width, inputs }];
    Pass { rows, loss: "cross_entropy".into(), ..Pass::default() }
}

#[test]
fn requests_count_once_and_by_their_numbers_however_they_arrive() {
    let cluster = Cluster::new();
    let client = Client::new(&cluster.served);
    let [first, second] = [teach(&[5, 6], &[6, 7]), teach(&[8], &[9])];
    let [orderly, jumbled] = [[1, 2, 3, 4].as_slice(), &[4, 3, 2, 3, 2, 1, 1]].map(|order| {
        let model = client.model(order.len());
        let futures = order.iter().map(|&seq_id| match seq_id {
            2 => (seq_id, client.pass(&model, 2, &second)),
            3 => (seq_id, client.step(&model, 3)),
            _ => (seq_id, client.pass(&model, seq_id, &first)),
        });
        let futures = std::collections::BTreeMap::from_iter(futures);
        (client.logprobs(&futures[&1]), client.json(&futures[&3]), client.logprobs(&futures[&4]))
    });
    assert_eq!(orderly, jumbled);
    assert!(orderly.2[1] > orderly.0[1]);
}

#[test]
fn a_target_need_not_be_the_next_token_and_a_position_may_have_several() {
    let cluster = Cluster::new();
    let client = Client::new(&cluster.served);
    let model = client.model(0);
    let score = |seq_id, tokens, targets| {
        client.logprobs(&client.pass(&model, seq_id, &Pass { forward_only: true, ..teach(tokens, targets) }))
    };
    let [plain, stray] = [score(1, &[5, 6], &[6, 7]), score(2, &[5, 6], &[9, 8])];
    assert_eq!(score(3, &[5], &[9]), stray[..1]);
    assert_eq!(score(4, &[5, 6], &[6, 9, 7, 8]), [plain[0], stray[0], plain[1], stray[1]]);
}

#[test]
fn a_bad_request_fails_with_its_reason_and_holds_up_nothing() {
    let cluster = Cluster::new();
    let client = Client::new(&cluster.served);
    let (model, good) = (client.model(0), teach(&[5, 6], &[6, 7]));
    let mut not_finite = good.clone();
    not_finite.rows[0].inputs.insert("weights".into(), vec![1.0, f32::NAN]);
    for (seq_id, (pass, phrase)) in (1..).zip([
        (teach(&[5, 6], &[6]), "each token needs its target"),
        (teach(&[5], &[1 << 30]), "outside the model's"),
        (not_finite, "finite"),
        (Pass { loss: "ppo".into(), ..good.clone() }, "needs `advantages`"),
        (Pass { loss: "gspo".into(), ..good.clone() }, "no loss `gspo`"),
    ]) {
        let failure = client.json(&client.pass(&model, seq_id, &pass));
        assert!(
            failure["category"] == "user" && failure["error"].as_str().unwrap().contains(phrase),
            "{failure}"
        );
    }
    assert_eq!(client.json(&client.step(&model, 6))["metrics"]["grad_norm:mean"], 0.0);
    let save = |seq_id, name| {
        client.json(
            &client.post("save_weights", json!({ "model_id": model, "seq_id": seq_id, "path": name })).ok(),
        )
    };
    assert!(save(7, "../up")["error"].is_string() && save(8, "x")["path"].is_string());
    assert!(save(9, "x")["error"].as_str().unwrap().contains("already exists"));
    let other = json!({ "model_seq_id": 1, "base_model": "Qwen/Qwen3-8B", "lora_config": {} });
    client.post("create_model", other).fails(400, "only the base model");
    client.post("forward_backward", json!({})).fails(415, "0.25.0");
    client.post("retrieve_future", json!({ "request_id": "none" })).fails(410, "expired");
    client.post(&format!("sessions/{}/finish", client.session.as_str().unwrap()), json!({})).ok();
    client.post("get_info", json!({ "model_id": model })).fails(404, "session has ended");
    Served::start(&cluster.desk, "").post("/api/v1/create_session", json!({})).fails(404, "--model");
}

#[test]
fn samples_stop_where_they_are_told_to_and_carry_the_prompts_logprobs() {
    let cluster = Cluster::new();
    let client = Client::new(&cluster.served);
    let sampler = client
        .post("create_sampling_session", json!({ "sampling_session_seq_id": 0, "base_model": "model" }));
    let ask = |seq_id: u64, tokens: &[u32], stop: Value| {
        let body = json!({
            "sampling_session_id": sampler.ok()["sampling_session_id"],
            "seq_id": seq_id,
            "prompt": { "chunks": [{ "type": "encoded_text", "tokens": tokens }] },
            "num_samples": 2,
            "sampling_params": { "max_tokens": 9, "seed": 3, "stop": stop },
            "prompt_logprobs": true,
        });
        Sampled::decode(&client.result(&client.post("asample", body).ok())).unwrap()
    };
    let free = ask(0, &[5], json!([])).samples;
    assert!(free[0].tokens.len() == 9 && free[0] != free[1]);
    let first = free[0].tokens[0];
    assert_eq!(ask(1, &[5], json!([first.id])).samples[0].tokens, [first]);
    let scored = ask(2, &[5, first.id], json!([])).prompt_logprobs;
    assert!(scored[0].is_nan() && scored[1..] == [first.logprob], "{scored:?}");
}
