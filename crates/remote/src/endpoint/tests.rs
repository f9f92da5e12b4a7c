use std::sync::{Barrier, Mutex};

use clotho_core::{Message, Role, Sample, SampleRequest, SampledToken};

use super::*;
use crate::ServerType;
use crate::mock::{Request, Response, Server};

const KEY: &str = "an-endpoint-key";

fn settings(server: &Server) -> Settings {
    Settings {
        extra: Default::default(),
        timeout: None,
        base_url: format!("{}/v1/", server.url),
        model: "m".into(),
        key: Some(KEY.into()),
        key_name: "ITS_KEY".into(),
        tag: "test",
        concurrency: NonZero::new(2).unwrap(),
        retry: Retry { retries: 2, first_delay: Duration::ZERO },
        interrupt: Interrupt::default(),
    }
}

fn ask(settings: Settings, prompts: &[&str]) -> Vec<Result<Reply, PolicyError>> {
    let prompts = Vec::from_iter(prompts.iter().map(|&prompt| [Message::new(Role::User, prompt)]));
    let requests = prompts.iter().map(|messages| ReplyRequest::new(messages, 9));
    Endpoint::new(settings).unwrap().reply_each(&Vec::from_iter(requests))
}

fn body(request: &Request) -> Value {
    serde_json::from_slice(&request.body).unwrap()
}

fn said(message: Value, finish: &str) -> Response {
    Response::new(200, json!({ "choices": [{ "message": message, "finish_reason": finish }] }).to_string())
}

fn refused(status: u16, code: u16, message: &str) -> Response {
    Response::new(status, json!({ "error": { "code": code, "message": message } }).to_string())
}

/// Gives these responses in turn, and keeps the requests.
fn scripted(responses: impl IntoIterator<Item = Response>) -> (Server, Arc<Mutex<Vec<Request>>>) {
    let (responses, seen) =
        (Mutex::new(Vec::from_iter(responses).into_iter()), Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&seen);
    let server = Server::start(move |request| {
        log.lock().unwrap().push(request);
        responses.lock().unwrap().next().unwrap()
    });
    (server.unwrap(), seen)
}

#[test]
fn requests_run_side_by_side_within_the_limit_and_fail_alone() {
    let (pair, running) = (Barrier::new(2), AtomicUsize::new(0));
    let server = Server::start(move |request| {
        let crowded = running.fetch_add(1, Ordering::SeqCst) >= 2;
        pair.wait();
        running.fetch_sub(1, Ordering::SeqCst);
        match &body(&request)["messages"][0]["content"] {
            prompt if prompt == "long" || crowded => refused(400, 400, "too long"),
            prompt => said(json!({ "content": prompt }), "stop"),
        }
    });
    let replies = ask(settings(server.as_ref().unwrap()), &["a", "b", "long", "d", "e", "f"]);
    assert!(matches!(replies[2], Err(PolicyError::Prompt { index: 2, .. })));
    assert_eq!(String::from_iter(replies.into_iter().flatten().map(|reply| reply.text)), "abdef");
}

#[test]
fn reasoning_and_a_cut_are_part_of_the_reply() {
    let (server, seen) = scripted([said(json!({ "content": null, "reasoning": "hm" }), "length")]);
    let reply = ask(settings(&server), &["a"]).remove(0).unwrap();
    assert_eq!((&*reply.text, reply.stop), ("<think>\nhm\n</think>\n", StopReason::Length));
    let request = &seen.lock().unwrap()[0];
    assert_eq!((&*request.path, request.token.as_deref()), ("/v1/chat/completions", Some(KEY)));
}

#[test]
fn overload_is_waited_out_even_inside_a_200() {
    let overloaded = [refused(429, 429, "slow down"), refused(200, 502, "provider down")];
    let overloaded = overloaded.map(|response| response.header("retry-after", 0));
    let (server, _) = scripted(overloaded.into_iter().chain([said(json!({ "content": "ok" }), "stop")]));
    // Only by heeding Retry-After can this end.
    let retry = Retry { retries: 2, first_delay: Duration::MAX };
    assert_eq!(ask(Settings { retry, ..settings(&server) }, &["a"]).remove(0).unwrap().text, "ok");
}

#[test]
fn a_refusal_is_final_and_names_its_cure_but_not_the_key() {
    for (status, code, cure) in [(401, 401, "ITS_KEY"), (200, 402, "credit"), (404, 404, "/v1")] {
        let (server, seen) = scripted([refused(status, code, &format!("not for {KEY}"))]);
        let error = ask(settings(&server), &["a"]).remove(0).unwrap_err().to_string();
        assert!(error.contains("not for [REDACTED]") && error.contains(cure), "{error}");
        assert_eq!(seen.lock().unwrap().len(), 1);
    }
}

#[test]
fn a_reasoning_model_is_asked_again_in_its_own_terms() {
    let complaint = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    let ok = || said(json!({ "content": "ok" }), "stop");
    let (server, seen) = scripted([refused(400, 400, complaint), ok(), ok()]);
    let settings = Settings { concurrency: NonZero::<usize>::MIN, ..settings(&server) };
    assert!(ask(settings, &["a", "b"]).iter().all(Result::is_ok));
    let messages = json!([{ "role": "user", "content": "b" }]);
    assert_eq!(
        body(&seen.lock().unwrap()[2]),
        json!({ "model": "m", "messages": messages, "max_completion_tokens": 9 })
    );
}

#[test]
fn an_interrupt_does_not_wait_for_a_silent_server() {
    let interrupt = Interrupt::default();
    let pressed = interrupt.clone();
    let server = Server::start(move |_| {
        pressed.raise();
        Response { cut: Some(0), linger: true, ..Response::new(200, "{}") }
    });
    let replies = ask(Settings { interrupt, ..settings(server.as_ref().unwrap()) }, &["a"]);
    assert!(matches!(replies[..], [Err(PolicyError::Backend(BackendError::Interrupted))]));
}

#[test]
fn a_long_retry_after_holds_back_every_clone_of_an_unattended_endpoint() {
    let (server, _) = scripted([refused(429, 429, "slow down").header("retry-after", 900)]);
    let endpoint = Endpoint::new(settings(&server)).unwrap().unattended(0);
    let prompt = [Message::new(Role::User, "a")];
    assert!(endpoint.clone().reply(&[ReplyRequest::new(&prompt, 9)]).is_err());
    let Pace { limit, held } = endpoint.pace();
    assert!(limit == Some(1) && held > LONGEST_WAIT, "{limit:?}, {held:?}");
}

#[test]
fn a_null_among_the_extra_fields_takes_that_field_away() {
    let (server, seen) = scripted([said(json!({ "content": "ok" }), "stop")]);
    let extra = Map::from_iter([("max_tokens".into(), Value::Null), ("temperature".into(), Value::Null)]);
    ask(Settings { extra, ..settings(&server) }, &["a"]).remove(0).unwrap();
    let messages = json!([{ "role": "user", "content": "a" }]);
    assert_eq!(body(&seen.lock().unwrap()[0]), json!({ "model": "m", "messages": messages }));
}

#[test]
fn token_routes_ask_for_the_whole_distribution_and_never_take_a_failure_for_a_sample() {
    let meta = |finish: &str| {
        let info = json!({ "output_token_logprobs": [[-0.5, 7, null]], "finish_reason": { "type": finish } });
        Response::new(200, json!({ "meta_info": info }).to_string())
    };
    let (server, seen) = scripted([
        meta("abort"),
        meta("stop"),
        refused(400, 400, "This model's maximum context length is 2 tokens"),
        refused(404, 404, "Not Found"),
    ]);
    let endpoint = Endpoint::new(Settings { model: "base:tuned".into(), ..settings(&server) }).unwrap();
    let asked = [SampleRequest {
        prompt: vec![1, 2],
        max_tokens: 3,
        temperature: 1.0,
        stop_tokens: vec![7],
        seed: 5,
    }];
    let tokens = vec![SampledToken { id: 7, logprob: -0.5 }];
    assert_eq!(
        endpoint.sample(ServerType::Sglang, &asked).unwrap(),
        [Sample { tokens, stop: StopReason::Stop }]
    );
    assert_eq!(endpoint.sample(ServerType::Vllm, &asked).unwrap()[0].stop, StopReason::Length);
    let error = endpoint.sample(ServerType::Sglang, &asked).unwrap_err().to_string();
    assert!(error.contains("--openai.server_type"), "{error}");

    let seen = seen.lock().unwrap();
    let (sglang, vllm) = (body(&seen[1]), body(&seen[2]));
    assert_eq!([&seen[1].path, &seen[2].path], ["/generate", "/v1/completions"]);
    assert_eq!(json!([sglang["lora_path"], sglang["sampling_params"]["top_k"]]), json!(["tuned", -1]));
    assert_eq!(json!([vllm["prompt"], vllm["top_p"], vllm["return_token_ids"]]), json!([[1, 2], 1, true]));
}
