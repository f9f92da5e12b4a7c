//! One request on its way to the store. It gets there exactly once, however the request ends.

use std::sync::Arc;
use std::time::Instant;

use axum::http::request::Parts;
use clotho_core::{Answer, Exchange, Finish, TurnId};
use clotho_remote::dialect::{Assembler, Choice, Dialect, Request};
use tokio::sync::oneshot;

use super::Proxy;
use crate::guard;

pub struct Recording {
    pub dialect: Dialect,
    /// That of the first choice.
    pub turn: TurnId,
    /// What has arrived of a streamed reply.
    pub assembler: Assembler,
    pub wants_stream: bool,
    pub wants_choices: usize,
    pub adapter: Option<String>,
    model: Option<String>,
    prefill: String,
    began: Instant,
    /// Gone once it has been handed to the recorder.
    exchange: Option<Exchange>,
    proxy: Arc<Proxy>,
}

impl Recording {
    pub fn begin(proxy: Arc<Proxy>, dialect: Dialect, head: &Parts, request: Request, source: &str) -> Self {
        let Request { model, messages, tools, follows, prefill, stream, n } = request;
        let from_page = head.headers.get("x-clotho-source").is_some_and(|source| source == "page");
        let exchange = Exchange {
            messages,
            tools,
            follows,
            answers: Vec::new(),
            source: if from_page { "page" } else { source }.to_owned(),
            tags: tags(head),
            credentials: guard::credentials(head).chain(proxy.token.as_deref()).map(str::to_owned).collect(),
        };
        Self {
            dialect,
            turn: TurnId::fresh(),
            assembler: Assembler::new(dialect),
            wants_stream: stream,
            wants_choices: n,
            adapter: None,
            model,
            prefill,
            began: Instant::now(),
            exchange: Some(exchange),
            proxy,
        }
    }

    /// Returns once the exchange is in the store, or with the reason why it is not.
    pub async fn commit(mut self, choices: Vec<Choice>) -> Result<(), String> {
        let (done, committed) = oneshot::channel();
        self.hand_over(choices, |result| _ = done.send(result));
        committed.await.unwrap_or_else(|_| Err("the recorder has stopped".into()))
    }

    fn hand_over(&mut self, choices: Vec<Choice>, done: impl FnOnce(Result<(), String>) + Send + 'static) {
        let Some(mut exchange) = self.exchange.take() else { return };
        let ids = std::iter::once(self.turn).chain(std::iter::repeat_with(TurnId::fresh));
        for (Choice { mut message, mut outcome }, id) in choices.into_iter().zip(ids) {
            message.content.insert_str(0, &self.prefill);
            outcome.model = outcome.model.or_else(|| self.model.clone());
            outcome.adapter.clone_from(&self.adapter);
            outcome.latency_ms = Some(self.began.elapsed().as_millis() as u64);
            exchange.answers.push(Answer { id, message, outcome });
        }
        self.proxy.recorder.record(exchange, done);
    }
}

/// The server drops whatever it was doing for a client that hangs up.
impl Drop for Recording {
    fn drop(&mut self) {
        if self.exchange.is_some() {
            self.hand_over(vec![self.assembler.cut(Finish::Cancelled, None)], drop);
        }
    }
}

fn tags(head: &Parts) -> Vec<String> {
    let mut tags = Vec::new();
    for list in head.headers.get_all("x-clotho-tag") {
        let list = String::from_utf8_lossy(list.as_bytes());
        tags.extend(list.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned));
    }
    tags
}
