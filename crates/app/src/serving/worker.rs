//! The thread that owns a base model, and ticks its sampler for as long as there are orders.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use clotho_chat::Chat;
use clotho_core::{Interrupt, Usage};
use clotho_engine::{BaseModel, Config, Drawn, Failure, Generator, KernelPath, Limits, Model, Request};

use super::relay::Relay;
use super::reply::Reply;
use super::{Options, Refusal, Update};
use crate::machine::GB;
use crate::models::{Located, OVERHEAD, allowance};
use crate::settings::Settings;
use crate::{App, AppError, Event, Result};

/// Replies under way or waiting for a place.
pub(super) const MOST_REPLIES: usize = 256;
/// What keys and values take unless the user says otherwise, or one full context needs more.
const CACHE_BYTES: u64 = 1 << 30;
/// A context that memory has cut shorter than this is of no use.
const LEAST_CONTEXT: usize = 256;

/// When this is dropped, the thread finishes its orders and ends.
pub(super) struct Worker {
    pub base: BaseModel,
    /// Its context is the one that is served.
    pub config: Config,
    pub chat: Arc<Chat>,
    /// Absent if the model is on a Tinker server.
    pub resident: Option<Resident>,
    orders: Sender<(Job, Vec<(Request, Reply)>)>,
    replies: Arc<AtomicUsize>,
}

/// The weights, and how they are run, for whatever else would use them.
#[derive(Clone)]
pub(super) struct Resident {
    pub weights: Arc<Model>,
    pub kernels: KernelPath,
    pub threads: NonZero<usize>,
}

/// Where tokens come from. The methods are those of [`Generator`].
pub(super) trait Source: Send + 'static {
    fn start(&mut self, id: usize, request: Request) -> Result<()>;
    fn end(&mut self, id: usize);
    fn tick(&mut self) -> Result<Vec<Drawn>, Failure>;
}

impl Source for Generator {
    fn start(&mut self, id: usize, request: Request) -> Result<()> {
        Ok(Self::start(self, id, request)?)
    }

    fn end(&mut self, id: usize) {
        Self::end(self, id);
    }

    fn tick(&mut self) -> Result<Vec<Drawn>, Failure> {
        Self::tick(self)
    }
}

pub(super) struct Job {
    /// Choices for each prompt.
    pub n: usize,
    pub usage: Usage,
    pub cancelled: Interrupt,
    pub listener: Box<dyn FnMut(Update) + Send>,
}

impl Worker {
    pub fn open(app: &App, model: Located, options: &Options) -> Result<Self> {
        let (context, limits, memory) = fit(app, &model, options)?;
        let (cpu, weights) = model.load(options.kernels.as_deref().unwrap_or("auto"), options.threads)?;
        let (kernels, threads) = (cpu.path(), cpu.threads());
        app.tell(Event::Opened { model: &model.base.name, kernels: &kernels.to_string(), threads, memory });
        let (weights, threads) = (Arc::new(weights), NonZero::new(threads).unwrap_or(NonZero::<usize>::MIN));
        let generator = Generator::new(cpu, Arc::clone(&weights), limits);
        Self::start(model, context, Box::new(generator), Some(Resident { weights, kernels, threads }))
    }

    pub fn on_tinker(app: &App, model: Located, options: &Options) -> Result<Self> {
        let context = options.max_length.unwrap_or(usize::MAX).min(model.config.context);
        let relay = Relay::new(app.open_tinker(&model, &Settings::default(), Interrupt::default())?)?;
        Self::start(model, context, Box::new(relay), None)
    }

    fn start(
        model: Located,
        context: usize,
        generator: Box<dyn Source>,
        resident: Option<Resident>,
    ) -> Result<Self> {
        let Located { base, mut config, chat, .. } = model;
        config.context = context;
        let (chat, replies, (orders, inbox)) = (Arc::new(chat), Arc::default(), mpsc::channel());
        let desk = Desk {
            generator,
            chat: Arc::clone(&chat),
            replies: Arc::clone(&replies),
            open: Vec::new(),
            next_id: 0,
        };
        let thread = std::thread::Builder::new().name("model".into()).spawn(move || desk.work(&inbox));
        thread.map_err(|error| AppError::Failed(format!("cannot start the model's thread: {error}")))?;
        Ok(Self { base, config, chat, resident, orders, replies })
    }

    pub fn queue(&self, job: Job, choices: Vec<(Request, Reply)>) -> Result<(), Refusal> {
        let with_these = |replies| Some(replies + choices.len()).filter(|&all| all <= MOST_REPLIES);
        self.replies.fetch_update(Ordering::Relaxed, Ordering::Relaxed, with_these).map_err(Refusal::Busy)?;
        let stopped = |_| AppError::Failed("the model has stopped working; restart `clotho serve`".into());
        Ok(self.orders.send((job, choices)).map_err(stopped)?)
    }
}

/// The context that can be served, the sampler's limits, and the most bytes that they take.
fn fit(
    app: &App,
    Located { config, adapter, .. }: &Located,
    options: &Options,
) -> Result<(usize, Limits, u64)> {
    let rank = adapter.as_ref().map_or(Settings::default().rank, |(_, adapter)| adapter.rank);
    let ((fixed, each), (available, whose)) =
        (Limits::serving_bytes(config, rank), allowance(options.max_memory));
    let bytes = |tokens: usize| OVERHEAD + fixed + tokens as u64 * each;
    let room = (available.saturating_sub(bytes(0)) / each) as usize;
    let wanted = options.max_length.unwrap_or(config.context).min(config.context);
    let least = if options.max_length.is_some() { wanted } else { wanted.min(LEAST_CONTEXT) };
    if room < least {
        return Err(AppError::Input(format!(
            "with a context of {least} tokens, this model needs {:.1} GB of memory, and {whose} {:.1} GB. \
             Lower --max-length, or choose a smaller --model",
            bytes(least) as f64 / GB,
            available as f64 / GB,
        )));
    }
    if room < wanted {
        app.warn(format!("the context is {room} tokens, not {wanted}: that is all the memory that {whose}"));
    }
    let tokens =
        if options.max_memory.is_some() { room } else { room.min(wanted.max((CACHE_BYTES / each) as usize)) };
    Ok((wanted.min(room), Limits::serving(tokens), bytes(tokens)))
}

/// The thread's own side.
struct Desk {
    generator: Box<dyn Source>,
    chat: Arc<Chat>,
    replies: Arc<AtomicUsize>,
    /// In order of their ids.
    open: Vec<Open>,
    next_id: usize,
}

struct Open {
    job: Job,
    /// The sequence of its first choice. Those of the others follow.
    first_id: usize,
    /// `None` once ended.
    replies: Vec<Option<Reply>>,
    error: Option<String>,
}

impl Desk {
    fn work(mut self, inbox: &Receiver<(Job, Vec<(Request, Reply)>)>) {
        while let Ok((job, choices)) = inbox.recv() {
            self.take(job, choices);
            loop {
                inbox.try_iter().for_each(|(job, choices)| self.take(job, choices));
                self.close_ended();
                if self.open.is_empty() {
                    break;
                }
                match self.generator.tick() {
                    Ok(drawn) => drawn.into_iter().for_each(|drawn| self.pass_on(&drawn)),
                    Err(failure) => {
                        for &id in &failure.ids {
                            owner(&mut self.open, id).error = Some(failure.error.to_string());
                        }
                    }
                }
            }
        }
    }

    fn take(&mut self, job: Job, choices: Vec<(Request, Reply)>) {
        let mut open = Open { job, first_id: self.next_id, replies: Vec::new(), error: None };
        for (request, reply) in choices {
            if let Err(error) = self.generator.start(self.next_id, request) {
                open.error = Some(error.to_string());
            }
            open.replies.push(Some(reply));
            self.next_id += 1;
        }
        self.open.push(open);
    }

    fn pass_on(&mut self, drawn: &Drawn) {
        let Open { job, first_id, replies, error } = owner(&mut self.open, drawn.id);
        let choice = drawn.id - *first_id;
        let Some(reply) = &mut replies[choice] else { return };
        job.usage.completion_tokens += 1;
        let piece = match reply.push(&self.chat, drawn) {
            Ok(piece) => piece,
            Err(failure) => return *error = Some(failure.to_string()),
        };
        if piece.finish.is_some() {
            self.generator.end(drawn.id);
            replies[choice] = None;
            // A prompt is counted once, however many replies it has.
            if choice.is_multiple_of(job.n) {
                *job.usage.cached_tokens.get_or_insert(0) += drawn.cached as u64;
            }
        }
        if !piece.is_empty() {
            (job.listener)(Update::Piece { choice, piece });
        }
    }

    fn close_ended(&mut self) {
        let ended = |open: &mut Open| {
            open.error.is_some() || open.job.cancelled.is_raised() || open.replies.iter().all(Option::is_none)
        };
        for Open { mut job, first_id, replies, error } in self.open.extract_if(.., ended) {
            (first_id..first_id + replies.len()).for_each(|id| self.generator.end(id));
            self.replies.fetch_sub(replies.len(), Ordering::Relaxed);
            if !job.cancelled.is_raised() {
                (job.listener)(error.map_or(Update::Done(job.usage), Update::Failed));
            }
        }
    }
}

fn owner(open: &mut [Open], id: usize) -> &mut Open {
    &mut open[open.partition_point(|open| open.first_id <= id) - 1]
}
