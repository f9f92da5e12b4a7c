use std::path::Path;

use clotho_chat::ChatPolicy;
use clotho_core::{
    Adam, Backend, BackendError, Datum, Loss, Message, Policy, PolicyError, Reply, ReplyRequest, Role,
    Sample, SampleRequest, SampledToken, Scored, StopReason, TokenId, Weights,
};

use crate::tiny::{END, TEMPLATE, chat, reference, user};

/// Answers every prompt with the same tokens, and keeps what it was asked.
struct Parrot {
    says: Vec<TokenId>,
    calls: Vec<Vec<SampleRequest>>,
}

impl Backend for Parrot {
    fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        self.calls.push(requests.to_vec());
        let sample = |request: &SampleRequest| {
            let stopped = self.says.last().is_some_and(|last| request.stop_tokens.contains(last));
            Sample {
                tokens: self.says.iter().map(|&id| SampledToken { id, logprob: -1.0 }).collect(),
                stop: if stopped { StopReason::Stop } else { StopReason::Length },
            }
        };
        Ok(requests.iter().map(sample).collect())
    }

    fn score(&mut self, _: &[Datum], _: Weights) -> Result<Vec<Vec<f32>>, BackendError> {
        unreachable!("a policy only samples")
    }

    fn forward_backward(&mut self, _: &[Datum], _: &dyn Loss) -> Result<Vec<Scored>, BackendError> {
        unreachable!("a policy only samples")
    }

    fn step(&mut self, _: &Adam) -> Result<f32, BackendError> {
        unreachable!("a policy only samples")
    }

    fn save_adapter(&self, _: &Path) -> Result<(), BackendError> {
        unreachable!("a policy only samples")
    }

    fn save_state(&self, _: &Path) -> Result<(), BackendError> {
        unreachable!("a policy only samples")
    }

    fn load_state(&mut self, _: &Path) -> Result<(), BackendError> {
        unreachable!("a policy only samples")
    }
}

fn request(messages: &[Message], seed: u64) -> ReplyRequest<'_> {
    ReplyRequest { temperature: 0.5, seed, ..ReplyRequest::new(messages, 9) }
}

fn reply(template: &str, says: Vec<TokenId>) -> Reply {
    let mut parrot = Parrot { says, calls: Vec::new() };
    ChatPolicy::new(&chat(template), &mut parrot).reply(&[request(&user("hi"), 0)]).unwrap().remove(0)
}

#[test]
fn all_requests_reach_the_backend_in_one_call_and_in_order() {
    let (chat, a, b) = (chat(TEMPLATE), user("a"), user("b"));
    let requests = [request(&a, 1), request(&a, 2), request(&b, 3), request(&a, 4)];
    let mut parrot = Parrot { says: vec![END], calls: Vec::new() };
    let replies = ChatPolicy::new(&chat, &mut parrot).reply(&requests).unwrap();

    let expected = requests.map(|request| SampleRequest {
        prompt: chat.prompt(request.messages).unwrap(),
        max_tokens: 9,
        temperature: 0.5,
        stop_tokens: vec![END],
        seed: request.seed,
    });
    assert_eq!(parrot.calls, [expected.to_vec()]);
    let traced: Vec<_> = replies.into_iter().map(|reply| reply.trace.unwrap().prompt).collect();
    assert_eq!(traced, expected.map(|request| request.prompt));
}

#[test]
fn the_stop_token_leaves_the_text_but_stays_in_the_trace() {
    let reply = reply(TEMPLATE, reference("ok<|end|>"));
    assert_eq!((&*reply.text, reply.stop), ("ok", StopReason::Stop));
    assert_eq!(reply.trace.unwrap().sampled.last().unwrap().id, END);
}

#[test]
fn a_reply_that_was_cut_off_keeps_its_last_token() {
    let reply = reply(TEMPLATE, reference("ok"));
    assert_eq!((&*reply.text, reply.stop), ("ok", StopReason::Length));
}

#[test]
fn junk_tokens_are_visible() {
    let says = [reference("<|turn|>ok"), vec![9999, END]].concat();
    assert_eq!(reply(TEMPLATE, says).text, "<|turn|>ok\u{fffd}");
}

#[test]
fn a_think_tag_that_the_template_left_open_starts_the_text() {
    let says = || reference("hm</think>ok<|end|>");
    assert_eq!(reply("<|turn|><think>{{ '\\n' }}", says()).text, "<think>\nhm</think>ok");
    assert_eq!(reply("<|turn|><think></think>", says()).text, "hm</think>ok");
}

#[test]
fn a_refused_prompt_is_named_by_its_index_before_anything_is_sampled() {
    let chat = chat("{{ messages[0].content or raise_exception('say something') }}");
    let (good, bad) = (user("a"), user(""));
    let mut parrot = Parrot { says: vec![END], calls: Vec::new() };
    let requests = [request(&good, 0), request(&good, 1), request(&bad, 2)];
    let error = ChatPolicy::new(&chat, &mut parrot).reply(&requests).unwrap_err();
    assert!(matches!(error, PolicyError::Prompt { index: 2, reason } if reason.ends_with(": say something")));
    assert!(parrot.calls.is_empty());
}

/// The prompts of a second turn: after the first was drawn as `says`, and as the template alone has it.
fn second_prompts(template: &str, says: &[TokenId], said: Message) -> (Vec<TokenId>, [Vec<TokenId>; 2]) {
    let chat = chat(template);
    let trace = reply(template, says.to_vec()).trace.unwrap();
    let messages = [&user("hi")[..], &[said, Message::new(Role::Tool, "42")]].concat();
    let mut parrot = Parrot { says: vec![END], calls: Vec::new() };
    let requests = [Some(&trace), None].map(|after| ReplyRequest { after, ..request(&messages, 0) });
    ChatPolicy::new(&chat, &mut parrot).reply(&requests).unwrap();
    (trace.tokens().collect(), [0, 1].map(|nth| parrot.calls[0][nth].prompt.clone()))
}

#[test]
fn an_unusual_token_split_survives_a_tool_turn() {
    let says = [reference("<"), reference("|"), vec![END]].concat();
    assert_ne!(says, reference("<|<|end|>"));
    let (first, [kept, fresh]) = second_prompts(TEMPLATE, &says, Message::new(Role::Assistant, "<|"));
    assert!(kept.starts_with(&first) && !fresh.starts_with(&first));
    assert_eq!(chat(TEMPLATE).decode(&kept).unwrap(), chat(TEMPLATE).decode(&fresh).unwrap());
}

#[test]
fn a_template_that_drops_reasoning_gets_its_way_and_one_that_keeps_it_keeps_the_tokens() {
    let said = Message { reasoning: Some("hm".into()), ..Message::new(Role::Assistant, "ok") };
    let says = reference("<think> hm </think>ok<|end|>");
    let (first, [after, fresh]) = second_prompts(TEMPLATE, &says, said.clone());
    assert!(after == fresh && !after.starts_with(&first));

    let keeping = TEMPLATE.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}");
    let (first, [after, _]) = second_prompts(&keeping, &says, said);
    assert!(after.starts_with(&first));
}

#[test]
fn a_reply_gets_what_is_left_of_the_context_and_is_cut_off_when_nothing_is() {
    let (chat, messages) = (chat(TEMPLATE), user("a"));
    let prompt = chat.prompt(&messages).unwrap().len();
    let requests =
        [prompt, prompt + 2].map(|max_length| ReplyRequest { max_length, ..request(&messages, 0) });
    let mut parrot = Parrot { says: vec![END], calls: Vec::new() };
    let replies = ChatPolicy::new(&chat, &mut parrot).reply(&requests).unwrap();
    assert_eq!([replies[0].stop, replies[1].stop], [StopReason::Length, StopReason::Stop]);
    assert_eq!(Vec::from_iter(parrot.calls[0].iter().map(|request| request.max_tokens)), [2]);
}
