//! A reply's text as it grows: cut at a stop sequence, and divided into thinking, answer and calls.
//!
//! Nothing is given out while it could still turn out to be the start of a stop sequence or a tag.
//! So the pieces add up to the same reply however the text was split.

use clotho_chat::calls::{self, Parsed};
use clotho_core::{CallFormat, Finish, StopReason, Tools, split_thinking};

use super::Piece;

const THINK: [&str; 2] = ["<think>", "</think>"];

#[derive(Clone)]
pub(super) enum Form {
    /// Tags mean nothing.
    Raw,
    Turn {
        most_calls: usize,
        format: CallFormat,
        tools: Option<Tools>,
    },
}

pub(super) struct Text {
    form: Form,
    stops: Vec<String>,
    text: String,
    /// Up to here, the text is known to hold no stop sequence, nor the start of one.
    settled: usize,
    stopped: bool,
    reasoning_given: usize,
    content_given: usize,
}

impl Text {
    /// The model did not write `opening`, so it is not searched for stop sequences.
    pub fn new(form: Form, opening: &str, stops: &[String]) -> Self {
        let (stops, text) = (stops.to_vec(), opening.to_owned());
        Self { form, stops, settled: text.len(), text, stopped: false, reasoning_given: 0, content_given: 0 }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn settled(&self) -> usize {
        self.settled
    }

    pub fn push(&mut self, more: &str) {
        if self.stopped {
            return;
        }
        self.text += more;
        let rest = &self.text[self.settled..];
        let found =
            self.stops.iter().filter_map(|stop| rest.find(stop).map(|at| (at + stop.len(), at))).min();
        if let Some((_, at)) = found {
            self.settled += at;
            self.text.truncate(self.settled);
            self.stopped = true;
        } else {
            let clear = self.stops.iter().map(|stop| before_start_of(stop, rest).len());
            self.settled += clear.min().unwrap_or(rest.len());
            self.stopped = self.has_made_its_calls();
        }
    }

    /// What is new since the last call. `stop` is given once the model has ended.
    pub fn take(&mut self, stop: Option<StopReason>) -> Piece {
        let mut piece = match if self.stopped { Some(StopReason::Stop) } else { stop } {
            Some(stop) => {
                self.settled = self.text.len();
                self.whole(stop)
            }
            None => self.so_far(),
        };
        for (text, given) in
            [(&mut piece.reasoning, &mut self.reasoning_given), (&mut piece.content, &mut self.content_given)]
        {
            *text = text.get(*given..).unwrap_or_default().to_owned();
            *given += text.len();
        }
        piece
    }

    /// Whatever came after them would be thrown away, and a small model may go on for a long time.
    fn has_made_its_calls(&self) -> bool {
        let Form::Turn { most_calls: most @ 1..usize::MAX, format, tools } = &self.form else { return false };
        calls::parse(*format, split_thinking(&self.text).1, tools.as_ref()).calls.len() >= *most
    }

    fn so_far(&self) -> Piece {
        let text = &self.text[..self.settled];
        let (reasoning, content) = match (&self.form, split_thinking(text)) {
            (Form::Raw, _) => ("", text),
            _ if THINK[0].starts_with(text.trim_start()) => ("", ""),
            (_, (Some(thinking), "")) => (before_start_of(THINK[1], thinking).trim_end(), ""),
            (Form::Turn { most_calls: 0, .. }, (thinking, answer)) => (thinking.unwrap_or_default(), answer),
            (Form::Turn { format, .. }, (thinking, answer)) => {
                (thinking.unwrap_or_default(), calls::before_calls(*format, answer).trim_end())
            }
        };
        Piece { reasoning: reasoning.to_owned(), content: content.to_owned(), ..Piece::default() }
    }

    fn whole(&self, stop: StopReason) -> Piece {
        let mut piece = Piece { content: self.text.clone(), ..Piece::default() };
        if let Form::Turn { most_calls, format, ref tools } = self.form {
            let (thinking, answer) = split_thinking(&self.text);
            piece.reasoning = thinking.unwrap_or_default().to_owned();
            Parsed { text: piece.content, calls: piece.calls, .. } = match most_calls {
                0 => Parsed { text: answer.to_owned(), ..Parsed::default() },
                _ => calls::parse(format, answer, tools.as_ref()),
            };
            piece.calls.truncate(most_calls);
        }
        piece.finish = Some(match stop {
            StopReason::Length => Finish::Length,
            StopReason::Stop if piece.calls.is_empty() => Finish::Stop,
            StopReason::Stop => Finish::ToolCalls,
        });
        piece
    }
}

/// `text`, without the longest ending that `marker` starts with.
fn before_start_of<'a>(marker: &str, text: &'a str) -> &'a str {
    let mut starts =
        (text.len().saturating_sub(marker.len())..text.len()).filter(|&at| text.is_char_boundary(at));
    &text[..starts.find(|&at| marker.starts_with(&text[at..])).unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use clotho_core::Rng;

    use super::*;

    const CALL: &str = r#"<tool_call>{"name": "f", "arguments": {}}</tool_call>"#;
    const TOOLS: &Form = &turn(usize::MAX, CallFormat::Hermes);

    const fn turn(most_calls: usize, format: CallFormat) -> Form {
        Form::Turn { most_calls, format, tools: None }
    }

    fn text(form: &Form, stops: &[&str]) -> Text {
        Text::new(form.clone(), "", &Vec::from_iter(stops.iter().map(|stop| stop.to_string())))
    }

    fn pieces(form: &Form, stops: &[&str], parts: &[&str], stop: StopReason) -> Vec<Piece> {
        let mut text = text(form, stops);
        let mut pieces = Vec::<Piece>::new();
        for part in parts.iter().map(Some).chain([None]) {
            if pieces.last().is_none_or(|last| last.finish.is_none()) {
                text.push(part.unwrap_or(&""));
                pieces.push(text.take(part.is_none().then_some(stop)));
            }
        }
        pieces
    }

    fn joined(pieces: Vec<Piece>) -> Piece {
        let mut whole = Piece::default();
        pieces.into_iter().for_each(|piece| whole.append(piece));
        whole
    }

    fn contents(pieces: &[Piece]) -> Vec<&str> {
        pieces.iter().map(|piece| piece.content.as_str()).collect()
    }

    #[test]
    fn a_character_at_a_time_gives_the_reply_that_the_whole_text_does() {
        let mut rng = Rng::new(0);
        let mut some = |from: &[&'static str], most: u64| {
            let count = rng.next_u64() % (most + 1);
            Vec::from_iter((0..count).map(|_| from[rng.next_u64() as usize % from.len()]))
        };
        let forms = [
            (Form::Raw, "<tool_call>", CALL),
            (turn(0, CallFormat::Hermes), "<tool_call>", CALL),
            (TOOLS.clone(), "<tool_call>", CALL),
            (turn(usize::MAX, CallFormat::Llama3Json), "{", r#"{"name": "f", "parameters": {}}"#),
            (turn(usize::MAX, CallFormat::Mistral), "[", "[TOOL_CALLS]f{}"),
        ];
        for (form, opening, call) in forms.iter().cycle().take(10_000) {
            let parts = ["<think>", "</think>", opening, call, "<", "</", " ", "\n", "a", "é"];
            let (whole, stops) = (some(&parts, 9).concat(), some(&["aé", "aa<", "é", "\n\n", "a aé"], 2));
            let characters = Vec::from_iter(whole.split_inclusive(|_| true));
            let streamed = joined(pieces(form, &stops, &characters, StopReason::Stop));

            let mut at_once = text(form, &stops);
            at_once.push(&whole);
            assert_eq!(streamed, at_once.take(Some(StopReason::Stop)), "{whole:?} with {stops:?}");
        }
    }

    #[test]
    fn the_start_of_a_stop_sequence_waits_until_it_is_known() {
        let stopped = pieces(&Form::Raw, &["END"], &["aE", "Nb", "E", "N", "Dc", "d"], StopReason::Length);
        assert_eq!(contents(&stopped), ["a", "ENb", "", "", ""]);
        assert_eq!(joined(stopped).finish, Some(Finish::Stop));
        assert_eq!(contents(&pieces(&Form::Raw, &["END"], &["aEN"], StopReason::Length)), ["a", "EN"]);
    }

    #[test]
    fn thinking_and_the_answer_flow_while_calls_wait_for_the_end() {
        let pieces =
            pieces(TOOLS, &[], &["<think>\nhm", "\n</think>\n\nOk", ".\n", CALL, CALL], StopReason::Stop);
        assert_eq!(
            (pieces[0].reasoning.as_str(), contents(&pieces)),
            ("hm", vec!["", "Ok", ".", "", "", ""])
        );
        assert_eq!((pieces[5].calls.len(), &pieces[5].finish), (2, &Some(Finish::ToolCalls)));
    }

    #[test]
    fn a_call_that_is_cut_off_is_text_and_the_reason_is_length() {
        let reply = joined(pieces(TOOLS, &[], &[CALL, &CALL[..23]], StopReason::Length));
        assert_eq!(
            (reply.calls.len(), &*reply.content, reply.finish),
            (1, &CALL[..23], Some(Finish::Length))
        );
    }

    #[test]
    fn there_are_no_more_calls_than_were_allowed() {
        let reply = |most_calls| {
            joined(pieces(&turn(most_calls, CallFormat::Hermes), &[], &[CALL, CALL], StopReason::Stop))
        };
        assert_eq!((reply(0).content, reply(0).finish), (CALL.repeat(2), Some(Finish::Stop)));
        let one = pieces(&turn(1, CallFormat::Hermes), &[], &[CALL, "and more"], StopReason::Length);
        assert_eq!((one.len(), one[0].calls.len(), &one[0].finish), (1, 1, &Some(Finish::ToolCalls)));
    }
}
