//! A conversation as it is shown to a model: one JSON object to a line, between two tags. Inside a
//! JSON string no text can start a line or close the tag, so none can pose as anything but data.

use std::borrow::Cow;

use clotho_core::{Finish, Message, Role, Trajectory, split_thinking};
use serde_json::{Value, json};

/// Cutting a text shorter than this leaves too little of it to judge.
const SHORTEST_TEXT: usize = 200;

/// A message, with how it ended if it is a reply.
pub type Line<'a> = (Cow<'a, Message>, Option<&'a Finish>);

pub fn recorded(trajectory: &Trajectory) -> Vec<Line<'_>> {
    let system =
        trajectory.system.iter().map(|prompt| (Cow::Owned(Message::new(Role::System, prompt)), None));
    let turns = trajectory.turns.iter().flat_map(|turn| {
        let input = turn.input.iter().map(|message| (message, None));
        input.chain([(&turn.reply, turn.outcome.finish_reason.as_ref())])
    });
    system.chain(turns.map(|(message, finish)| (Cow::Borrowed(message), finish))).collect()
}

pub fn sampled(messages: &[Message]) -> Vec<Line<'_>> {
    messages.iter().map(|message| (Cow::Borrowed(message), None)).collect()
}

/// In about `room` bytes. The longest texts lose their middles first, and then the conversation does.
pub fn exhibit(messages: &[Line<'_>], room: usize) -> String {
    let mut longest = room;
    let lines = loop {
        let lines = Vec::from_iter(messages.iter().map(|(message, finish)| line(message, *finish, longest)));
        if longest <= SHORTEST_TEXT || lines.iter().map(String::len).sum::<usize>() <= room {
            break lines;
        }
        longest = SHORTEST_TEXT.max(longest - longest / 4);
    };
    format!("<conversation>\n{}</conversation>", both_ends(lines, room).concat())
}

/// Thinking is left out: a reply is judged by what it said and did.
fn line(message: &Message, finish: Option<&Finish>, longest: usize) -> String {
    let said =
        if message.role == Role::Assistant { split_thinking(&message.content).1 } else { &message.content };
    let mut json = json!({ "role": message.role, "text": shorten(said, longest) });
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| format!("{}({})", call.name, call.arguments));
        json["calls"] = calls.map(|call| Value::from(shorten(&call, longest))).collect();
    }
    if let Some(finish) =
        finish.filter(|it| !matches!(it, Finish::Stop | Finish::ToolCalls | Finish::Other(_)))
    {
        json["cut_off_by"] = json!(finish);
    }
    json.to_string().replace("</", r"<\/") + "\n"
}

/// Takes lines from each end in turn while there is room, and the last one in any case.
fn both_ends(mut lines: Vec<String>, room: usize) -> Vec<String> {
    let (mut middle, mut used) = (0..lines.len(), 0);
    for taken in 0..lines.len() {
        let mut rest = middle.clone();
        let next = if taken % 2 == 0 { rest.next_back() } else { rest.next() };
        used += next.map_or(0, |at| lines[at].len());
        if used > room && taken > 0 {
            let note = format!("{}\n", json!({ "messages_left_out": middle.len() }));
            lines.splice(middle, [note]);
            break;
        }
        middle = rest;
    }
    lines
}

/// Keeps about `bytes` of a text, half from each end.
pub fn shorten(text: &str, bytes: usize) -> Cow<'_, str> {
    if text.len() <= bytes {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(bytes / 2), text.ceil_char_boundary(text.len() - bytes / 2));
    format!("{} [… left out …] {}", &text[..head], &text[tail..]).into()
}
