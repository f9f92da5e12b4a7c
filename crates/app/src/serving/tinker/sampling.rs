//! Samplers, and samples from them.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use clotho_chat::Prompt;
use clotho_core::{Finish, Interrupt, Rng, Sample, SampleRequest, StopReason, TurnId, Usage};
use clotho_engine::{Adapter, Nucleus, Request};
use clotho_remote::tinker::wire::{
    CreateSampler, Draw, Kind, Path, Sampled, SamplerWeights, SamplingParams, Stop,
};
use serde_json::{Value, json};

use super::futures::{Outcome, Promise};
use super::queue::Queue;
use super::{Service, parse};
use crate::serving::model::COLDEST;
use crate::serving::reply::Reply;
use crate::serving::worker::{Job, MOST_REPLIES};
use crate::serving::{Refusal, Update};
use crate::{AppError, Result};

/// A script makes a sampler at every step, and never says that it is done with one.
const MOST_LOADED: usize = 8;
/// Ways of asking for more than tokens and their own log-probs.
const UNSUPPORTED: [&str; 5] = [
    "topk_prompt_logprobs",
    "topk_sample_logprobs",
    "target_prompt_logprobs",
    "prompt_alt_tokens_k",
    "prompt_logprobs_last_n",
];

#[derive(Default)]
pub(super) struct Samplers {
    sources: HashMap<String, Source>,
    /// Most recently used last.
    loaded: VecDeque<(String, Arc<Adapter>)>,
}

#[derive(Clone)]
enum Source {
    Base,
    Saved(Path),
    /// Weights that were only ever in memory.
    Passing,
}

pub(super) fn id(session: &str, number: u64) -> String {
    format!("{session}:sample:{number}")
}

impl Samplers {
    pub fn add(&mut self, id: &str, path: Option<Path>, adapter: Option<Arc<Adapter>>) {
        let unsaved = if adapter.is_some() { Source::Passing } else { Source::Base };
        self.sources.insert(id.into(), path.map_or(unsaved, Source::Saved));
        self.loaded.retain(|(other, _)| other != id);
        self.loaded.extend(adapter.map(|adapter| (id.to_owned(), adapter)));
        self.loaded.drain(..self.loaded.len().saturating_sub(MOST_LOADED));
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.sources.retain(|id, _| keep(id));
        self.loaded.retain(|(id, _)| keep(id));
    }

    fn source(&self, id: &str) -> Result<Source> {
        self.sources.get(id).cloned().ok_or_else(|| {
            AppError::Missing(format!(
                "there is no sampler {id}: its session has ended, or the server has restarted"
            ))
        })
    }

    fn touch(&mut self, id: &str) -> Option<Arc<Adapter>> {
        let used = self.loaded.remove(self.loaded.iter().position(|(other, _)| other == id)?)?;
        self.loaded.push_back(used.clone());
        Some(used.1)
    }
}

impl Service {
    pub fn sampler_info(&self, id: &str) -> Result<Value> {
        let path = match self.state().samplers.source(id)? {
            Source::Saved(path) => Some(path.to_string()),
            Source::Base | Source::Passing => None,
        };
        Ok(json!({ "sampler_id": id, "base_model": self.workshop.worker.base.name, "model_path": path }))
    }

    pub(super) fn create_sampler(&self, request: CreateSampler) -> Result<Value> {
        let (id, SamplerWeights { base_model, model_path }) =
            (id(&request.session_id, request.sampling_session_seq_id), request.weights);
        base_model.iter().try_for_each(|name| self.workshop.check_name(name))?;
        let path = model_path.as_deref().map(parse).transpose()?;
        let adapter = path.as_ref().map(|path| self.read_adapter(path)).transpose()?;
        let mut state = self.state();
        state.hear(&request.session_id)?;
        state.samplers.add(&id, path, adapter);
        Ok(json!({ "sampling_session_id": id }))
    }

    pub(super) fn sample(self: &Arc<Self>, draw: Draw) -> Result<Value, Refusal> {
        let (worker, prompt, n) = (&self.workshop.worker, draw.prompt.tokens(), draw.num_samples);
        let context = worker.config.context;
        check(&draw)?;
        if prompt.len() >= context {
            return Err(Refusal::TooLong { prompt: prompt.len(), context });
        }
        worker.config.check(&prompt, 0).map_err(AppError::from)?;
        let adapter = self.weights_of(&draw.sampling_session_id)?;
        let id = format!("{}:{}", draw.sampling_session_id, draw.seq_id);
        let names = Vec::from_iter((0..n).map(|nth| format!("{id}:{nth}")));
        let reply = json!({ "request_id": id, "sample_sequence_ids": names });
        let Some(promise) = self.futures.promise(&id) else { return Ok(reply) };

        let SamplingParams { max_tokens, seed, stop, temperature, top_k, top_p } = draw.sampling_params;
        let ends_of_turn = worker.chat.stop_tokens().to_vec();
        let (stop_tokens, mut stop_texts) = match stop {
            None => (ends_of_turn, Vec::new()),
            Some(Stop::Tokens(tokens)) => (tokens, Vec::new()),
            Some(Stop::Texts(texts)) => (ends_of_turn, texts),
            Some(Stop::Text(text)) => (ends_of_turn, vec![text]),
        };
        stop_texts.retain(|text| !text.is_empty());
        let sample = SampleRequest {
            prompt: prompt.clone(),
            max_tokens: max_tokens.unwrap_or(usize::MAX).min(context - prompt.len()),
            temperature: if temperature < COLDEST { 0.0 } else { temperature },
            stop_tokens,
            seed: seed.unwrap_or_else(|| TurnId::fresh().0.cast_unsigned()),
        };
        let nucleus = Nucleus { top_k: (top_k > 0).then_some(top_k as usize), top_p };
        let prompt = Prompt { tokens: prompt, opening: String::new() };
        let choices = Vec::from_iter((0..n as u64).map(|nth| {
            let seed = if nth == 0 { sample.seed } else { Rng::at(&[sample.seed, nth]).next_u64() };
            let request = Request::new(SampleRequest { seed, ..sample.clone() }, adapter.clone());
            (Request { nucleus, ..request }, Reply::of_tokens(&worker.chat, &prompt, &stop_texts))
        }));

        let scored = draw.prompt_logprobs.unwrap_or(false).then_some((prompt.tokens, adapter));
        let service = Arc::clone(self);
        let listener = gather(n, promise, move |promise, samples| match scored {
            None => promise.settle(Ok(Outcome::Protobuf(Sampled { samples, ..Sampled::default() }.encode()))),
            Some((prompt, adapter)) => match service.scorer() {
                Ok(queue) => queue.push(None, promise, move |scorer| {
                    let prompt_logprobs = scorer.prompt_logprobs(&prompt, adapter)?;
                    Ok(Outcome::Protobuf(Sampled { samples, prompt_logprobs }.encode()))
                }),
                Err(error) => promise.settle(Err(error)),
            },
        });
        let job =
            Job { n, usage: Usage::default(), cancelled: Interrupt::default(), listener: Box::new(listener) };
        worker.queue(job, choices).map(|()| reply)
    }

    fn scorer(&self) -> Result<&Queue> {
        match self.scorer.get() {
            Some(queue) => Ok(queue),
            None => Queue::start(self.workshop.scorer()).map(|queue| self.scorer.get_or_init(|| queue)),
        }
    }

    fn weights_of(&self, sampler: &str) -> Result<Option<Arc<Adapter>>> {
        let samplers = &mut self.state().samplers;
        match (samplers.source(sampler)?, samplers.touch(sampler)) {
            (Source::Saved(path), None) => {
                let adapter = Some(self.read_adapter(&path)?);
                samplers.add(sampler, Some(path), adapter.clone());
                Ok(adapter)
            }
            (Source::Passing, None) => Err(AppError::Input(format!(
                "the sampler {sampler} has made way for {MOST_LOADED} newer ones. Give save_weights_for_sampler a \
                 name to keep its weights"
            ))),
            (_, adapter) => Ok(adapter),
        }
    }

    fn read_adapter(&self, path: &Path) -> Result<Arc<Adapter>> {
        if path.kind() != Kind::Sampler {
            return Err(AppError::Input(format!(
                "{path} is not for sampling; save_weights_for_sampler makes one that is"
            )));
        }
        let (dir, run) = self.shelf.find(path)?;
        self.workshop.check_name(&run.base_model)?;
        Ok(Arc::new(Adapter::load(&dir, &self.workshop.worker.config, 0)?))
    }
}

fn check(Draw { num_samples, sampling_params: params, others, .. }: &Draw) -> Result<()> {
    let is_asked = |name: &&str| others.get(*name).is_some_and(|value| !value.is_null() && *value != 0);
    let why = if let Some(name) = UNSUPPORTED.into_iter().find(is_asked) {
        format!("this server does not support `{name}`")
    } else if !(1..=MOST_REPLIES).contains(num_samples) {
        format!("num_samples must be from 1 to {MOST_REPLIES}")
    } else if params.max_tokens == Some(0) || params.temperature < 0.0 || !(0.0..=1.0).contains(&params.top_p)
    {
        "max_tokens must be above 0, temperature at least 0, and top_p from 0 to 1".into()
    } else {
        return Ok(());
    };
    Err(AppError::Input(why))
}

/// A listener that puts `n` samples together, and then hands them on with the promise.
fn gather(
    n: usize,
    promise: Promise,
    then: impl FnOnce(Promise, Vec<Sample>) + Send,
) -> impl FnMut(Update) + Send {
    let mut samples = vec![Sample { tokens: Vec::new(), stop: StopReason::Length }; n];
    let mut rest = Some((promise, then));
    move |update| match update {
        Update::Piece { choice, piece } => {
            samples[choice].tokens.extend(piece.sampled);
            if piece.finish == Some(Finish::Stop) {
                samples[choice].stop = StopReason::Stop;
            }
        }
        Update::Done(_) => {
            rest.take().into_iter().for_each(|(promise, then)| then(promise, std::mem::take(&mut samples)))
        }
        Update::Failed(why) => {
            rest.take()
                .into_iter()
                .for_each(|(promise, _)| promise.settle(Err(AppError::Failed(why.clone()))));
        }
    }
}
