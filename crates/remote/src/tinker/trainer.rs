//! A model on a server. Its requests are numbered, and carried out in that order, so each can be sent
//! without waiting for the result of the one before.

use std::cell::Cell;
use std::sync::Arc;

use clotho_core::{Adam, Interrupt};
use serde::Serialize;
use serde_json::{Value, json};

use super::client::{Answer, Client, Future, Request};
use super::session::Habits;
use super::wire::{CreateModel, Kind, LoadWeights, Lora, OptimStep, Pass, Passed, Path, Row, Save, Turn};
use super::{Result, Sampler, Session, lesson};

/// The hosted service's limits on one request.
const CHUNK_ROWS: usize = 1024;
const CHUNK_BYTES: usize = 5_000_000;

pub(super) struct Trainer {
    session: Arc<Session>,
    id: String,
    turns: Cell<u64>,
}

impl Trainer {
    pub fn create(
        session: &Arc<Session>,
        base: &str,
        lora: Lora,
        load: Option<&LoadWeights>,
    ) -> Result<Self> {
        let (client, never) = (&session.client, Interrupt::default());
        let body = json!(CreateModel {
            session_id: session.id.clone(),
            model_seq_id: session.next_model(),
            base_model: Some(base.into()),
            lora_config: Some(Lora { seed: lora.seed.map(|seed| seed & session.seed_mask), ..lora }),
            ..CreateModel::default()
        });
        let created = client.wait(&client.submit(&Request::json("create_model", &body), &never)?, &never)?;
        let trainer = Self {
            id: client.text(&created.json(), "model_id")?,
            session: Arc::clone(session),
            turns: Cell::new(0),
        };
        // A load must be a model's first request.
        if let Some(load) = load {
            trainer.wait(&trainer.submit("load_weights", load, true)?)?;
        }
        if session.habits.get().is_none() {
            _ = session.habits.set(trainer.probe()?);
        }
        Ok(trainer)
    }

    pub fn habits(&self) -> Habits {
        self.session.habits.get().copied().unwrap_or(Habits { deduplicates: false, is_jax: false })
    }

    /// A future for each chunk of it.
    pub fn submit_pass(&self, mut pass: Pass) -> Result<Vec<Future>> {
        let (mut rows, mut futures) = (std::mem::take(&mut pass.rows).into_iter().peekable(), Vec::new());
        while let Some(first) = rows.next() {
            let size = |row: &Row| row.tokens.len() * (12 + 4 * row.inputs.len());
            let (mut bytes, mut chunk) = (size(&first), vec![first]);
            while let Some(row) =
                rows.next_if(|row| chunk.len() < CHUNK_ROWS && bytes + size(row) <= CHUNK_BYTES)
            {
                bytes += size(&row);
                chunk.push(row);
            }
            let request = self.pass_request(&Pass { rows: chunk, ..pass.clone() });
            futures.push(self.send(request, pass.forward_only)?);
        }
        Ok(futures)
    }

    /// The results of a pass that changed nothing, which is why this wait can be interrupted.
    pub fn await_forward(&self, futures: Vec<Future>) -> Result<Vec<Passed>> {
        self.client().each(futures.len(), move |client, index, ended| {
            passed(client, &client.wait(&futures[index], ended)?)
        })
    }

    pub fn await_backward(&self, futures: &[Future]) -> Result<Vec<Passed>> {
        futures.iter().map(|future| passed(self.client(), &self.wait(future)?)).collect()
    }

    pub fn submit_step(&self, adam: &Adam) -> Result<Future> {
        self.submit("optim_step", &OptimStep { adam_params: (*adam).into() }, false)
    }

    /// The gradient's norm, if the server tells it.
    pub fn await_step(&self, future: &Future) -> Result<Option<f32>> {
        let result = self.wait(future)?.json();
        let mut metrics = result["metrics"].as_object().into_iter().flatten();
        let norm = metrics.find(|(name, _)| name.contains("grad_norm") || name.contains("grad_l2"));
        // JSON has null for a number that is not finite.
        Ok(norm.map(|(_, value)| value.as_f64().map_or(f32::INFINITY, |norm| norm as f32)))
    }

    pub fn submit_sampler(&self) -> Result<Future> {
        let save = Save { sampling_session_seq_id: Some(self.session.next_sampler()), ..Save::default() };
        self.submit(Kind::Sampler.route(), &save, true)
    }

    pub fn await_sampler(&self, future: &Future) -> Result<Sampler> {
        let id = self.client().text(&self.wait(future)?.json(), "sampling_session_id")?;
        Ok(Sampler::new(&self.session, id))
    }

    pub fn save(&self, kind: Kind) -> Result<Path> {
        let save = Save { name: Some(format!("clotho-{}", self.turns.get())), ..Save::default() };
        let saved = self.wait(&self.submit(kind.route(), &save, true)?)?.json();
        self.client().text(&saved, "path")?.parse().map_err(|why: String| self.client().garbled(&why))
    }

    /// Scores two tokens, twice under one number.
    fn probe(&self) -> Result<Habits> {
        let (request, never) = (self.pass_request(&lesson::probe()), Interrupt::default());
        let future = self.client().submit(&request, &never)?;
        let deduplicates = self.client().submit(&request, &never).is_ok_and(|again| again == future);
        let Passed { rows, metrics } = passed(self.client(), &self.wait(&future)?)?;
        let is_jax = metrics.is_empty() && rows.iter().any(|row| row.values.contains_key("elementwise_loss"));
        Ok(Habits { deduplicates, is_jax })
    }

    fn pass_request(&self, pass: &Pass) -> Request {
        Request::protobuf("forward_backward", pass.encode(&self.next_turn()))
    }

    fn submit(&self, route: &str, body: &impl Serialize, is_harmless: bool) -> Result<Future> {
        let (mut body, Turn { model_id, seq_id }) = (json!(body), self.next_turn());
        (body["model_id"], body["seq_id"]) = (model_id.into(), seq_id.into());
        self.send(Request::json(route, &body), is_harmless)
    }

    /// Never interrupted, since a number that did not arrive would hold up every later one.
    fn send(&self, mut request: Request, is_harmless: bool) -> Result<Future> {
        request.is_repeatable = is_harmless || self.habits().deduplicates;
        request.idempotency_key = Some(format!("{}:{}", self.id, self.turns.get()));
        self.client().submit(&request, &Interrupt::default())
    }

    fn wait(&self, future: &Future) -> Result<Answer> {
        self.client().wait(future, &Interrupt::default())
    }

    fn next_turn(&self) -> Turn {
        self.turns.update(|turns| turns + 1);
        Turn { model_id: self.id.clone(), seq_id: Some(self.turns.get()) }
    }

    fn client(&self) -> &Arc<Client> {
        &self.session.client
    }
}

impl Drop for Trainer {
    /// A cluster has only so many places for adapters.
    fn drop(&mut self) {
        let body: Value = json!({ "model_id": self.id });
        self.client().mention(Request::json("unload_model", &body));
    }
}

fn passed(client: &Client, answer: &Answer) -> Result<Passed> {
    let decoded =
        if answer.is_protobuf { Passed::decode(&answer.body) } else { Err("it is not protobuf".into()) };
    decoded.map_err(|why| client.garbled(&why))
}
