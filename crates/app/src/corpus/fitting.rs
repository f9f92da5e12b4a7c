//! Cases as tokens, in the very prompt that `serve --model` would give, and within the model's context.

use std::cmp::Reverse;

use clotho_chat::{Conversation, Prompt, answer_text};
use clotho_core::{Datum, Message, Role, StopReason, TokenId, Tools};
use clotho_train::{Example, Objective, Question};
use serde_json::Value;

use super::cases::{Case, Said};
use super::{Census, Skips};
use crate::models::Located;
use crate::settings::Settings;
use crate::task::{check_tokens, count, length_limit};

/// Stands for a tool's output, so that its call still has a result.
const OMITTED: &str = "[output omitted]";

pub(super) struct Fitter<'a> {
    model: &'a Located,
    settings: &'a Settings,
    objective: Objective,
    limit: usize,
    /// The words for whose limit it is.
    whose: &'static str,
    pub census: Census,
    dropped_schemas: usize,
    dropped_outputs: usize,
}

pub(super) struct Encoded {
    prompt: Prompt,
    good: Option<Vec<TokenId>>,
    bad: Option<Vec<TokenId>>,
    /// Tokens that will follow the reply: a reward model's verdict.
    spare: usize,
}

/// Something that `--trim` may take from a context, by its index.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Schema(usize),
    Output(usize),
}

impl<'a> Fitter<'a> {
    pub fn new(model: &'a Located, settings: &'a Settings, objective: Objective) -> Self {
        let (limit, whose) = length_limit(model, settings);
        Self {
            model,
            settings,
            objective,
            limit,
            whose,
            census: Census::default(),
            dropped_schemas: 0,
            dropped_outputs: 0,
        }
    }

    pub fn fit(&mut self, case: &Case, skips: &mut Skips) -> Option<Encoded> {
        let fitted = self.fit_or_explain(case);
        fitted.map_err(|(kind, why)| skips.add(kind, format!("{}: {why}", case.origin))).ok()
    }

    /// The model may always say as much as the known reply does.
    pub fn question(&self, case: &Case, Encoded { prompt, good, .. }: Encoded) -> Option<Question> {
        let (answer, reply) = (answer_text(&case.good.as_ref()?.message), good?);
        let max_tokens = self.settings.max_tokens.max(reply.len()).min(self.limit - prompt.tokens.len());
        let asked = case.context.last()?.content.clone();
        Some(Question { asked, prompt, reply, answer, max_tokens })
    }

    pub fn longest(&self, examples: &[Example], questions: &[Question]) -> usize {
        let most = |size: fn(&Datum) -> usize| {
            examples.iter().flat_map(Example::replies).map(|(datum, _)| size(datum)).max().unwrap_or_default()
        };
        let trained = match self.objective {
            // It also scores replies after other prompts than their own.
            Objective::Kto => self.limit.min(most(|it| it.targets[0]) + most(|it| it.targets.len())),
            // A decoy may be one reply followed by another.
            Objective::Reward => self.limit.min(most(|it| it.tokens.len()) + most(|it| it.targets.len())),
            Objective::Sft | Objective::Dpo => most(|datum| datum.tokens.len()),
        };
        questions.iter().map(|it| it.prompt.tokens.len() + it.max_tokens).fold(trained, usize::max)
    }

    pub fn summary(&self) -> String {
        let (Census { needed_context, trimmed, .. }, limit, whose) = (self.census, self.limit, self.whose);
        let needs = format!("The data needs a context of {needed_context} tokens, and {whose} is {limit}");
        if trimmed == 0 {
            return needs;
        }
        let (schemas, outputs) = (
            count(self.dropped_schemas, "unused tool schema"),
            count(self.dropped_outputs, "old tool output"),
        );
        format!("{needs}. --trim fitted {}, by leaving out {schemas} and {outputs}", count(trimmed, "turn"))
    }

    fn fit_or_explain(&mut self, case: &Case) -> Result<Encoded, (&'static str, String)> {
        let schemas = case.tools.as_ref().map(Tools::schemas).unwrap_or_default();
        let (model, is_judged) = (self.model, self.objective == Objective::Reward);
        let encode =
            |cuts: &[Cut]| encode(model, case, &schemas, cuts, is_judged).map_err(|why| ("unencodable", why));
        let (whole, limit, whose) = (encode(&[])?, self.limit, self.whose);
        let needed = whole.len();
        self.census.needed_context = self.census.needed_context.max(needed);
        if needed <= limit {
            return Ok(whole);
        }
        let cuts = cuts(case, &schemas);
        let fitted = if cuts.is_empty() { whole } else { encode(&cuts)? };
        if fitted.len() > limit || !self.settings.trim {
            let cure = match fitted.len() {
                least if least <= limit => "--trim would fit it".into(),
                least if least < needed => {
                    format!("even trimmed it needs {least}, so allow a longer context")
                }
                _ => "shorten it, or allow a longer context".into(),
            };
            return Err(("too long", format!("it needs {needed} tokens, over {whose} of {limit}; {cure}")));
        }
        let cuts = fewest(&cuts, |cuts| encode(cuts).is_ok_and(|tried| tried.len() <= limit));
        let schemas = cuts.iter().filter(|cut| matches!(cut, Cut::Schema(_))).count();
        self.dropped_schemas += schemas;
        self.dropped_outputs += cuts.len() - schemas;
        self.census.trimmed += 1;
        encode(cuts)
    }
}

impl Encoded {
    /// Under SFT, a turn whose prompt is the example before it, token for token, joins that example. A
    /// template that rewrites earlier turns, as by dropping their thinking, thus starts a new one.
    pub fn add_to(self, examples: &mut Vec<Example>, objective: Objective) {
        let prompt = &self.prompt.tokens;
        let [mut good, bad] = [self.good, self.bad].map(|reply| Some(Datum::new(prompt, reply?, 1.0)));
        let continues = |last: &mut Example| {
            objective == Objective::Sft && last.good.as_ref().is_some_and(|it| prompt.starts_with(&it.tokens))
        };
        if let (Some(earlier), Some(later)) = (examples.pop_if(continues).and_then(|it| it.good), &mut good) {
            later.targets.splice(..0, earlier.targets);
        }
        examples.push(Example { good, bad });
    }

    fn len(&self) -> usize {
        self.prompt.tokens.len()
            + self.spare
            + self.good.iter().chain(&self.bad).map(Vec::len).max().unwrap_or_default()
    }
}

/// A reward model reads its verdict at the token that ends a turn, so a reply that `is_judged` always has one.
fn encode(
    model: &Located,
    case: &Case,
    schemas: &[Value],
    cuts: &[Cut],
    is_judged: bool,
) -> Result<Encoded, String> {
    let (messages, tools) = make_cuts(case, schemas, cuts);
    let asked = Conversation { tools: &tools, ..Conversation::prompt(&messages) };
    let prompt = model.chat.prepare(&asked, "").map_err(|error| error.to_string())?;
    check_tokens(&prompt.tokens, model)?;
    let stop = |said: &Said| if is_judged { StopReason::Stop } else { said.stop };
    let write = |said: &Said| match model.chat.write((&asked, &prompt), &said.message, stop(said)) {
        Ok(tokens) if tokens.is_empty() => Err("the reply has no tokens".to_owned()),
        Ok(tokens) => check_tokens(&tokens, model).map(|()| tokens),
        Err(error) => Err(error.to_string()),
    };
    let [good, bad] = [&case.good, &case.bad].map(|said| said.as_ref().map(write).transpose());
    Ok(Encoded { good: good?, bad: bad?, prompt, spare: is_judged.into() })
}

/// A context with the fewest cuts that leave room for a reply of `reply_tokens`, if any do.
pub(crate) fn trim(
    model: &Located,
    settings: &Settings,
    context: &[Message],
    tools: Option<&Tools>,
    reply_tokens: usize,
) -> Option<(Vec<Message>, Option<Tools>)> {
    let case = Case { origin: String::new(), context: context.to_vec(), tools: None, good: None, bad: None };
    let (schemas, (limit, _)) =
        (tools.map(Tools::schemas).unwrap_or_default(), length_limit(model, settings));
    let cuts = cuts(&case, &schemas);
    let fits =
        |cuts| encode(model, &case, &schemas, cuts, false).is_ok_and(|it| it.len() + reply_tokens <= limit);
    if fits(&[]) {
        return Some((case.context, tools.cloned()));
    }
    let (messages, tools) = make_cuts(&case, &schemas, fits(&cuts).then(|| fewest(&cuts, fits))?);
    Some((messages, Tools::new(&tools)))
}

/// The shortest start of `cuts` that fits, given that all of them do and none does not.
fn fewest<'a>(cuts: &'a [Cut], fits: impl Fn(&'a [Cut]) -> bool) -> &'a [Cut] {
    &cuts[..1 + Vec::from_iter(1..cuts.len()).partition_point(|&count| !fits(&cuts[..count]))]
}

fn make_cuts(case: &Case, schemas: &[Value], cuts: &[Cut]) -> (Vec<Message>, Vec<Value>) {
    let offered = schemas.iter().enumerate().filter(|(at, _)| !cuts.contains(&Cut::Schema(*at)));
    let mut messages = case.context.clone();
    for cut in cuts {
        if let Cut::Output(at) = *cut {
            messages[at].content = OMITTED.into();
        }
    }
    (messages, offered.map(|(_, schema)| schema.clone()).collect())
}

/// In the order to make them: the schemas of tools that are never called, largest first, and then tool
/// output, oldest first. The results that the reply is an answer to always stay.
fn cuts(case: &Case, schemas: &[Value]) -> Vec<Cut> {
    let messages = || case.context.iter().chain(case.replies().map(|said| &said.message));
    let is_called = |schema: &Value| {
        let name = &schema.get("function").unwrap_or(schema)["name"];
        messages().flat_map(|message| &message.tool_calls).any(|call| *name == call.name)
    };
    let mut unused = Vec::from_iter((0..schemas.len()).filter(|&at| !is_called(&schemas[at])));
    unused.sort_by_cached_key(|&at| Reverse(schemas[at].to_string().len()));
    let latest = case.context.iter().rposition(|message| message.role != Role::Tool).unwrap_or_default();
    let is_output = |message: &Message| message.role == Role::Tool && message.content.len() > OMITTED.len();
    let old = (0..latest).filter(|&at| is_output(&case.context[at]));
    unused.into_iter().map(Cut::Schema).chain(old.map(Cut::Output)).collect()
}
