//! The agent loop, as a state that its owner moves on: ask the policy, [`Episode::take`] the reply,
//! [`Episode::act`] on its calls, and ask again. The owner can thus batch the asking across rollouts,
//! and act on other threads.

use clotho_chat::calls::{self, Parsed};
use clotho_core::{
    Message, Reply, ReplyRequest, Role, StopReason, ToolCall, Tools, Trace, openai, split_thinking,
};
use serde::Serialize;
use serde_json::json;

use crate::tools::CallError;
use crate::{Agent, Workspace};

/// How much of a failed call's arguments is kept.
const ARGUMENT_CHARS: usize = 200;
/// Calls of one turn that run at once, when none of them changes anything.
const SIDE_BY_SIDE: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    /// The prompt, and all that followed.
    pub messages: Vec<Message>,
    pub tools: Option<Tools>,
    /// One for each turn.
    pub replies: Vec<Reply>,
    pub errors: Vec<ToolError>,
    pub next: Next,
    /// How many of the messages are the prompt.
    opening: usize,
    /// What was wrong with the calls of the latest reply that could not be read.
    malformed: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Ask,
    Act,
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The last reply left nothing to do.
    Answered,
    TurnLimit,
    /// The last reply ran into the token limit, or the context was full. Its calls were not made.
    CutOff,
}

/// A call that failed. The model was told, and went on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ToolError {
    /// From 1.
    pub turn: usize,
    /// Empty for a call that could not be read.
    pub tool_name: String,
    pub arguments: String,
    pub error: String,
    pub tool_result: String,
}

impl Episode {
    pub fn new(prompt: Vec<Message>, tools: Option<Tools>) -> Self {
        let (opening, next) = (prompt.len(), Next::Ask);
        let (replies, errors, malformed) = Default::default();
        Self { messages: prompt, tools, replies, errors, next, opening, malformed }
    }

    /// An episode of one reply, whose calls are read and not made.
    pub fn answered(prompt: Vec<Message>, tools: Option<Tools>, reply: Reply) -> Self {
        let mut episode = Self::new(prompt, tools);
        episode.take(reply, &Agent::default());
        episode
    }

    /// What to ask for the next turn, greedily and with no limit on the context.
    pub fn request(&self, max_tokens: usize) -> ReplyRequest<'_> {
        let after = self.replies.last().and_then(|reply| reply.trace.as_ref());
        ReplyRequest { tools: self.tools.as_ref(), after, ..ReplyRequest::new(&self.messages, max_tokens) }
    }

    /// An agent without tools of its own ends at the first reply, whatever that calls.
    pub fn take(&mut self, reply: Reply, agent: &Agent) {
        let (reasoning, answer) = split_thinking(&reply.text);
        let format = agent.settings.tool_call_parser.unwrap_or(reply.format);
        let Parsed { text, mut calls, malformed } = match &self.tools {
            Some(tools) if reply.calls.is_empty() => calls::parse(format, answer, Some(tools)),
            _ => Parsed { text: answer.into(), calls: reply.calls.clone(), malformed: Vec::new() },
        };
        // Nine letters and digits, which is the only kind of id that every template takes.
        let earlier = self.calls().count();
        for (call, nth) in calls.iter_mut().zip(earlier + 1..).filter(|(call, _)| call.id.is_empty()) {
            call.id = format!("call{nth:05}");
        }
        let has_work = agent.toolbox.schemas().is_some() && calls.len() + malformed.len() > 0;
        self.next = match reply.stop {
            StopReason::Length => Next::Ended(Ending::CutOff),
            StopReason::Stop if has_work => Next::Act,
            StopReason::Stop => Next::Ended(Ending::Answered),
        };
        let reasoning = reasoning.map(str::to_owned);
        self.messages.push(Message { reasoning, tool_calls: calls, ..Message::new(Role::Assistant, text) });
        self.malformed = malformed;
        self.replies.push(reply);
    }

    /// Makes the latest reply's calls, and adds their results. The error is a failure of the sandbox or
    /// of a service, for which the model is not to blame.
    pub fn act(&mut self, workspace: &Workspace<'_>) -> Result<(), CallError> {
        let (settings, turn) = (&workspace.agent.settings, self.replies.len());
        let calls = self.messages.last().map(|reply| reply.tool_calls.clone()).unwrap_or_default();
        let mut results = Vec::with_capacity(calls.len());
        for (call, result) in calls.iter().zip(make(&calls, workspace)) {
            let result = match result {
                Err(CallError::Told(error)) => self.fail(Some(call), error),
                result => result?,
            };
            results.push((call.name.as_str(), result));
        }
        settings.budgets.apply(&mut results, |nth, whole| {
            let path = format!(".results/{turn}-{}.txt", nth + 1);
            let sandbox = workspace.agent.toolbox.needs_sandbox().then(|| workspace.sandbox())?.ok()?;
            sandbox.write(&path, whole.as_bytes()).ok()?.ok().map(|()| path)
        });
        self.messages.extend(calls.iter().zip(results).map(|(call, (_, result))| Message {
            tool_call_id: Some(call.id.clone()),
            ..Message::new(Role::Tool, result)
        }));
        // Servers refuse a tool message that answers no call, so this comes from the user.
        let malformed = std::mem::take(&mut self.malformed).into_iter();
        let told = malformed.map(|why| self.fail(None, format!("a tool call could not be read: {why}")));
        let told = told.reduce(|all, next| format!("{all}\n{next}"));
        self.messages.extend(told.map(|told| Message::new(Role::User, told)));
        self.next = if turn < settings.max_agent_turns { Next::Ask } else { Next::Ended(Ending::TurnLimit) };
        Ok(())
    }

    pub fn prompt(&self) -> &[Message] {
        &self.messages[..self.opening]
    }

    /// What the model and its tools added to the prompt.
    pub fn work(&self) -> &[Message] {
        &self.messages[self.opening..]
    }

    /// The whole text of the last turn, thinking included.
    pub fn text(&self) -> &str {
        self.replies.last().map_or("", |reply| &reply.text)
    }

    /// Whether the last turn ended inside a think block. Whatever it says there is no answer.
    pub fn is_still_thinking(&self) -> bool {
        self.text().rsplit("</think>").next().is_some_and(|rest| rest.contains("<think>"))
    }

    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.work().iter().flat_map(|message| &message.tool_calls)
    }

    pub fn traces(&self) -> impl Iterator<Item = &Trace> {
        self.replies.iter().filter_map(|reply| reply.trace.as_ref())
    }

    /// Notes a failed call, and returns what the model is told.
    fn fail(&mut self, call: Option<&ToolCall>, error: String) -> String {
        let tool_result = json!({ "error": error }).to_string();
        let arguments = call.map(|call| openai::write_call(call)["function"]["arguments"].take());
        self.errors.push(ToolError {
            turn: self.replies.len(),
            tool_name: call.map(|call| call.name.clone()).unwrap_or_default(),
            arguments: format!(
                "{:.ARGUMENT_CHARS$}",
                arguments.unwrap_or_default().as_str().unwrap_or_default()
            ),
            error,
            tool_result: tool_result.clone(),
        });
        tool_result
    }
}

/// In order, unless the order cannot matter.
fn make(calls: &[ToolCall], workspace: &Workspace<'_>) -> Vec<Result<String, CallError>> {
    let one = |call: &ToolCall| workspace.call(&call.name, &call.arguments);
    if calls.len() < 2 || !calls.iter().all(|call| workspace.agent.toolbox.only_reads(&call.name)) {
        return calls.iter().map(one).collect();
    }
    let together = |calls: &[ToolCall]| {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(calls.iter().map(|call| scope.spawn(|| one(call))));
            Vec::from_iter(
                threads
                    .into_iter()
                    .map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
            )
        })
    };
    calls.chunks(SIDE_BY_SIDE).flat_map(together).collect()
}
