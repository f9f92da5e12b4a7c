//! The policy of a run, answering between its steps. It needs only a [`Backend`], and the thread that
//! trains is the one that answers, so no reply mixes two versions of the weights.

use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::time::Duration;

use clotho_chat::{Chat, Prompt};
use clotho_core::{
    Backend, BackendError, Datum, Interrupt, Rng, Sample, SampleRequest, SampledToken, TokenId, TurnId,
    Weights,
};
use clotho_engine::{Config, Drawn, Nucleus};

use super::model::COLDEST;
use super::reply::Reply;
use super::{Input, Order, Piece, Raw, Refusal, Ticket};
use crate::{AppError, Voice, lock};

const MOST_WAITING: usize = 4096;
/// How long a round waits for one more request. A larger round is sampled much faster.
const LINGER: Duration = Duration::from_millis(15);

/// Where requests are put.
pub struct Learner {
    pub model: String,
    pub wandb_group: String,
    pub wandb_project: String,
    requests: SyncSender<Request>,
    voice: Voice,
    refusal: Mutex<Option<String>>,
}

pub enum Question {
    Replies(Order),
    /// The log-prob of each token but the first.
    Logprobs(Raw),
}

pub struct Answer {
    /// For each prompt.
    pub prompts: Vec<Vec<TokenId>>,
    /// Numbered by prompt, and then within each prompt's `n`. Log-probs are one reply.
    pub replies: Vec<Written>,
    /// The steps that the policy had taken, if it is in training.
    pub version: Option<usize>,
}

#[derive(Default)]
pub struct Written {
    /// In tokens.
    pub length: usize,
    pub piece: Piece,
    /// For log-probs, the text of every token of the prompt.
    pub spellings: Vec<String>,
}

type Listener = Box<dyn FnOnce(Result<Answer, Refusal>) + Send>;

struct Request {
    question: Question,
    cancelled: Interrupt,
    listener: Listener,
}

/// Where they are answered.
pub(crate) struct Office {
    inbox: Receiver<Request>,
    terms: Terms,
}

pub(crate) struct Terms {
    /// Its context is the most tokens in a prompt and its reply.
    pub config: Config,
    /// For a request that names no limit.
    pub max_tokens: usize,
    /// A round takes no more requests once it has this many sequences. The rest get newer weights.
    pub round: usize,
    pub ignores_top_p: bool,
}

/// What a round did.
#[derive(Default)]
pub(crate) struct Round {
    /// Each prompt that was sampled from, and the temperature of its log-probs.
    pub prompts: Vec<(Vec<TokenId>, f32)>,
    /// Replies of more than one token, which leaves out checks of health.
    pub replies: usize,
}

impl Learner {
    pub(crate) fn new(
        model: String,
        [wandb_group, wandb_project]: [String; 2],
        terms: Terms,
        voice: Voice,
    ) -> (Self, Office) {
        let (requests, inbox) = mpsc::sync_channel(MOST_WAITING);
        (
            Self { model, wandb_group, wandb_project, requests, voice, refusal: Mutex::default() },
            Office { inbox, terms },
        )
    }

    /// If the run ends first, `listener` is dropped without being called.
    pub fn put(
        &self,
        question: Question,
        listener: impl FnOnce(Result<Answer, Refusal>) + Send + 'static,
    ) -> Result<Ticket, Refusal> {
        let cancelled = Interrupt::default();
        match self.requests.try_send(Request {
            question,
            cancelled: cancelled.clone(),
            listener: Box::new(listener),
        }) {
            Err(TrySendError::Full(_)) => Err(Refusal::Busy(MOST_WAITING)),
            _ => Ok(Ticket(cancelled)),
        }
    }

    /// An environment logs a refusal without its reason, so the run tells it.
    pub fn complain(&self, why: &str) {
        self.voice.warn_once(&format!("a request to the policy was refused: {why}"));
        lock(&self.refusal).replace(why.into());
    }

    /// The latest since this was last called.
    pub(crate) fn take_refusal(&self) -> Option<String> {
        lock(&self.refusal).take()
    }
}

impl Office {
    /// Answers the oldest requests, if any comes within `wait`.
    pub fn attend(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        version: usize,
        mut wait: Duration,
    ) -> Result<Round, BackendError> {
        let (mut round, mut open, mut requests) = (Round::default(), Vec::new(), Vec::new());
        while requests.len() < self.terms.round
            && let Ok(Request { question, cancelled, listener }) = self.inbox.recv_timeout(wait)
        {
            wait = LINGER;
            let refusal = match question {
                _ if cancelled.is_raised() => continue,
                Question::Logprobs(raw) => match self.prompts(&Input::Raw(vec![raw]), chat, 0) {
                    Ok(mut prompts) => {
                        listener(Ok(score(backend, chat, prompts.remove(0).tokens, version)?));
                        break;
                    }
                    Err(refusal) => refusal,
                },
                Question::Replies(order) => match self.plan(&order, chat) {
                    Ok((prompts, own)) => {
                        // A chat's reply has no token ids, so no group is made of it.
                        let is_raw = matches!(order.input, Input::Raw(_));
                        let heat = Some(order.temperature).filter(|&heat| is_raw && heat >= COLDEST);
                        round
                            .prompts
                            .extend(prompts.iter().filter_map(|it| Some((it.tokens.clone(), heat?))));
                        requests.extend(own);
                        open.push((order, prompts, listener));
                        continue;
                    }
                    Err(refusal) => refusal,
                },
            };
            listener(Err(refusal));
            break;
        }
        if requests.is_empty() {
            return Ok(round);
        }
        round.replies = requests.iter().filter(|request| request.max_tokens > 1).count();
        let mut samples = backend.sample(&requests)?.into_iter();
        for (order, prompts, listener) in open {
            let each =
                prompts.iter().flat_map(|prompt| std::iter::repeat_n(prompt, order.n)).zip(&mut samples);
            let replies = Vec::from_iter(each.map(|(prompt, sample)| read(chat, &order, prompt, sample)));
            let prompts = prompts.into_iter().map(|prompt| prompt.tokens).collect();
            listener(replies.into_iter().collect::<Result<_, _>>().map(|replies| Answer {
                prompts,
                replies,
                version: Some(version),
            }));
        }
        Ok(round)
    }

    /// Whatever the backend would refuse is refused here, so that it costs one request and not the run.
    fn prompts(&self, input: &Input, chat: &Chat, reply: usize) -> Result<Vec<Prompt>, Refusal> {
        let (prompts, config) = (input.prompts(chat)?, &self.terms.config);
        for Prompt { tokens, .. } in &prompts {
            if tokens.len() + reply > config.context {
                return Err(Refusal::TooLong { prompt: tokens.len(), context: config.context });
            }
            config.check(tokens, 0).map_err(AppError::from)?;
        }
        Ok(prompts)
    }

    fn plan(&self, order: &Order, chat: &Chat) -> Result<(Vec<Prompt>, Vec<SampleRequest>), Refusal> {
        let refuse = |why: &str| Err(AppError::Input(why.into()).into());
        if order.nucleus != Nucleus::ALL && order.temperature >= COLDEST && !self.terms.ignores_top_p {
            return refuse(
                "`top_p` and `top_k` would bias the updates, so a policy in training has neither; leave them out, \
                 or train with --ignore-top-p",
            );
        } else if order.logprobs > Some(0) {
            return refuse(
                "a policy in training gives the log-probs of its own tokens alone; ask for no others",
            );
        }
        // An environment drops a group in which any sequence is as long as the limit, so one more stays free.
        let prompts = self.prompts(&order.input, chat, 2)?;
        let seed = order.seed.unwrap_or_else(|| TurnId::fresh().0.cast_unsigned());
        let request = |(prompt, nth): (&Prompt, usize)| SampleRequest {
            prompt: prompt.tokens.clone(),
            max_tokens: order
                .max_tokens
                .unwrap_or(self.terms.max_tokens)
                .min(self.terms.config.context - prompt.tokens.len() - 1),
            temperature: if order.temperature < COLDEST { 0.0 } else { order.temperature },
            stop_tokens: [chat.stop_tokens(), &order.stop_tokens].concat(),
            seed: Rng::at(&[seed, nth as u64]).next_u64(),
        };
        let requests = prompts
            .iter()
            .flat_map(|prompt| (0..order.n).map(move |nth| (prompt, nth)))
            .map(request)
            .collect();
        Ok((prompts, requests))
    }
}

/// A backend stops only at tokens, so what it drew after a stop sequence is cut off here.
fn read(
    chat: &Chat,
    order: &Order,
    prompt: &Prompt,
    Sample { tokens, stop }: Sample,
) -> Result<Written, Refusal> {
    let (mut reply, mut written) = (Reply::new(chat, order, prompt), Written::default());
    for (nth, &token) in tokens.iter().enumerate() {
        let drawn = Drawn {
            id: 0,
            token,
            top: Vec::new(),
            stop: (nth + 1 == tokens.len()).then_some(stop),
            cached: 0,
        };
        written.piece.append(reply.push(chat, &drawn).map_err(AppError::from)?);
        written.length += 1;
        if written.piece.finish.is_some() {
            break;
        }
    }
    Ok(written)
}

fn score(
    backend: &mut dyn Backend,
    chat: &Chat,
    prompt: Vec<TokenId>,
    version: usize,
) -> Result<Answer, BackendError> {
    let datum = Datum::new(&prompt[..1], prompt[1..].iter().copied(), 1.0);
    let logprobs = if datum.targets.is_empty() {
        Vec::new()
    } else {
        backend.score(&[datum], Weights::Current)?.concat()
    };
    let sampled =
        prompt[1..].iter().zip(logprobs).map(|(&id, logprob)| SampledToken { id, logprob }).collect();
    let written = Written {
        piece: Piece { sampled, ..Piece::default() },
        spellings: prompt.iter().map(|&id| chat.decode(&[id]).unwrap_or_default()).collect(),
        ..Written::default()
    };
    Ok(Answer { prompts: vec![prompt], replies: vec![written], version: Some(version) })
}
