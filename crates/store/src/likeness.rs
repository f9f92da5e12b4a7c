//! Hashes that stay the same when a client sends a message back in its own spelling.
//!
//! They are stored, so changing one needs a migration.

use blake3::Hasher;
use clotho_core::{Message, Role, split_thinking};
use serde_json::Value;

pub(crate) type Likeness = i64;
/// Long enough to stand for the text itself.
pub(crate) type Digest = [u8; 16];

/// A conversation cut into turns, with the likeness of each reply and of all that came before it.
/// The system prompt is left out of those, since agents rewrite it as they go.
pub(crate) struct Line<'a> {
    pub system: Option<String>,
    pub steps: Vec<Step<'a>>,
    /// The messages after the last reply.
    pub tail: &'a [Message],
    /// The context of a reply to the whole line.
    pub end: Likeness,
}

#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub input: &'a [Message],
    pub reply: &'a Message,
    pub context: Likeness,
    pub likeness: Likeness,
}

impl<'a> Line<'a> {
    pub fn of(messages: &'a [Message]) -> Self {
        Self::after(0, messages)
    }

    pub fn after(mut context: Likeness, messages: &'a [Message]) -> Self {
        let (prompts, messages) =
            messages.split_at(messages.iter().take_while(|it| it.role == Role::System).count());
        let prompts = Vec::from_iter(prompts.iter().map(|prompt| prompt.content.as_str()));
        let (mut steps, mut start) = (Vec::new(), 0);
        for (index, reply) in messages.iter().enumerate() {
            let likeness = of(reply);
            if reply.role == Role::Assistant {
                steps.push(Step { input: &messages[start..index], reply, context, likeness });
                start = index + 1;
            }
            context = chain(context, likeness);
        }
        let system = Some(prompts.join("\n\n")).filter(|system| !system.is_empty());
        Self { system, steps, tail: &messages[start..], end: context }
    }

    /// Tells apart any two lines that would teach different things.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::new();
        hasher.update(&self.end.to_le_bytes());
        feed(&mut hasher, self.system.as_deref().unwrap_or_default().trim().as_bytes());
        for step in &self.steps {
            feed(&mut hasher, thinking(step.reply).unwrap_or_default().as_bytes());
        }
        finish(&hasher)
    }

    /// The first thing that its user said, on one short line.
    pub fn title(&self) -> String {
        let turns = self.steps.iter().flat_map(|step| step.input.iter().chain([step.reply]));
        let mut said = turns.chain(self.tail).filter(|message| !message.content.trim().is_empty());
        let first = said.clone().find(|message| message.role == Role::User).or_else(|| said.next());
        let words = first.into_iter().flat_map(|message| message.content.split_whitespace());
        let mut letters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
        let title = String::from_iter(letters.by_ref().take(120));
        if letters.next().is_some() { title + "…" } else { title }
    }
}

/// Blind to reasoning, call ids, outer white space, and how the JSON of arguments or a result is written.
pub(crate) fn of(message: &Message) -> Likeness {
    let mut hasher = Hasher::new();
    let text = message.content.trim();
    let (role, text) = match message.role {
        Role::System => (b"s", text),
        Role::User => (b"u", text),
        Role::Assistant => (b"a", split_thinking(text).1),
        Role::Tool => (b"t", text),
    };
    hasher.update(role);
    match (message.role == Role::Tool).then(|| serde_json::from_str(text)) {
        Some(Ok(result)) => feed_json(&mut hasher, result),
        _ => feed(&mut hasher, text.as_bytes()),
    }
    for call in &message.tool_calls {
        feed(&mut hasher, call.name.as_bytes());
        feed_json(&mut hasher, call.arguments.clone());
    }
    Likeness::from_le_bytes(finish(&hasher))
}

pub(crate) fn chain(context: Likeness, next: Likeness) -> Likeness {
    Likeness::from_le_bytes(finish(Hasher::new().update(&context.to_le_bytes()).update(&next.to_le_bytes())))
}

pub(crate) fn digest(text: &str) -> Digest {
    finish(Hasher::new().update(text.as_bytes()))
}

/// Whether it came in a field of its own or in a think block.
pub(crate) fn thinking(reply: &Message) -> Option<&str> {
    reply.reasoning.as_deref().map(str::trim).or(split_thinking(&reply.content).0)
}

fn feed_json(hasher: &mut Hasher, mut json: Value) {
    json.sort_all_objects();
    respell_numbers(&mut json);
    feed(hasher, json.to_string().as_bytes());
}

/// JavaScript sends `2.0` back as `2`.
fn respell_numbers(json: &mut Value) {
    match json {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15) {
                *json = (whole as i64).into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(respell_numbers),
        Value::Object(fields) => fields.values_mut().for_each(respell_numbers),
        _ => {}
    }
}

fn feed(hasher: &mut Hasher, bytes: &[u8]) {
    hasher.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
}

fn finish<const N: usize>(hasher: &Hasher) -> [u8; N] {
    let hash = hasher.finalize();
    std::array::from_fn(|index| hash.as_bytes()[index])
}
