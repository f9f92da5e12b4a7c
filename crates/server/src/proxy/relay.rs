//! A reply on its way to the client. Its end waits until it is in the store, so a reply that was
//! received whole survives `kill -9`.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use clotho_core::Finish;
use clotho_remote::dialect::{Choice, LARGEST_REPLY, Stage};
use futures_util::{StreamExt, stream};
use http_body_util::{LengthLimitError, Limited};

use super::recording::Recording;
use crate::error::ApiError;
use crate::upstream::root_cause;

const TURN: HeaderName = HeaderName::from_static("x-clotho-turn");

/// How long a finished reply waits for its usage and terminal event, which some servers never send.
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn recorded(reply: Response, recording: Recording) -> Response {
    let reply = reply.map(|body| Body::new(Limited::new(body, LARGEST_REPLY)));
    let turn = HeaderValue::try_from(recording.turn.to_string());
    let (mut reply, committed) = if is_stream(&reply, &recording) {
        (streamed(reply, recording), Ok(()))
    } else {
        whole(reply, recording).await
    };
    // Named even if the commit failed, since the recorder tries again.
    reply.headers_mut().extend(turn.map(|turn| (TURN, turn)));
    match committed {
        Ok(()) => reply,
        Err(why) => flagged(reply, &format!("not recorded: {why}")),
    }
}

/// Tells the client that its reply is not in the store.
pub fn flagged(mut reply: Response, why: &str) -> Response {
    let printable = why.chars().take(500).map(|c| if c.is_ascii_graphic() { c } else { ' ' });
    if let Ok(why) = HeaderValue::try_from(String::from_iter(printable)) {
        reply.headers_mut().insert("x-clotho-error", why);
    }
    reply
}

/// Not every server labels its streams, and not every one streams when asked.
fn is_stream(reply: &Response, recording: &Recording) -> bool {
    let kind = reply.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    let unlabelled = kind.is_empty() || kind.starts_with("text/plain");
    reply.status().is_success()
        && reply.headers().get(CONTENT_ENCODING).is_none_or(|encoding| encoding == "identity")
        && (kind.starts_with("text/event-stream") || unlabelled && recording.wants_stream)
}

/// Nothing goes out until all has come, so a reply that breaks off can still become an error.
async fn whole(reply: Response, recording: Recording) -> (Response, Result<(), String>) {
    let (head, body) = reply.into_parts();
    let (choices, reply) = match axum::body::to_bytes(body, usize::MAX).await {
        Ok(body) => (
            recording.dialect.read_reply(head.status.as_u16(), &body),
            Response::from_parts(head, body.into()),
        ),
        Err(error) => {
            let cause = broke_off(&error);
            (
                vec![Choice::failed(cause.clone())],
                ApiError::new(StatusCode::BAD_GATEWAY, cause).into_response(),
            )
        }
    };
    (reply, recording.commit(choices).await)
}

fn streamed(reply: Response, recording: Recording) -> Response {
    let (mut head, body) = reply.into_parts();
    // An error event may have to be added.
    head.headers.remove(CONTENT_LENGTH);
    let relay =
        Relay { source: Some(body.into_data_stream()), recording: Some(recording), held: BytesMut::new() };
    let pieces =
        stream::unfold(relay, |mut relay| async { Some((Ok::<_, Infallible>(relay.next().await?), relay)) });
    Response::from_parts(head, Body::from_stream(pieces))
}

/// Passes on whole events, so that an error event never lands in the middle of another.
struct Relay {
    /// Gone once it has ended.
    source: Option<BodyDataStream>,
    /// Gone once it is committed.
    recording: Option<Recording>,
    held: BytesMut,
}

impl Relay {
    async fn next(&mut self) -> Option<Bytes> {
        let source = self.source.as_mut()?;
        let Some(recording) = &mut self.recording else { return source.next().await?.ok() };
        let broken = loop {
            let is_finished =
                matches!(recording.assembler.stage(), Stage::Finished(n) if n >= recording.wants_choices);
            let arrival = match is_finished {
                true => tokio::time::timeout(PATIENCE, source.next()).await,
                false => Ok(source.next().await),
            };
            let chunk = match arrival {
                Ok(Some(Ok(chunk))) => chunk,
                Ok(end) => {
                    self.source = None;
                    break end.and_then(Result::err);
                }
                Err(_elapsed) => break None,
            };
            recording.assembler.push(&chunk);
            self.held.extend_from_slice(&chunk);
            let complete = self.held.len() - recording.assembler.unfinished();
            match recording.assembler.stage() {
                Stage::Open if complete > 0 => return Some(self.held.split_to(complete).freeze()),
                Stage::Open | Stage::Finished(_) => {}
                Stage::Ended => break None,
            }
        };
        self.conclude(broken).await
    }

    /// Commits, and only then gives up what was held back.
    async fn conclude(&mut self, broken: Option<axum::Error>) -> Option<Bytes> {
        let mut recording = self.recording.take()?;
        let complete = self.held.len() - recording.assembler.unfinished();
        let finished = match broken {
            Some(error) => Err(broke_off(&error)),
            None => {
                recording.assembler.finish().ok_or_else(|| "the stream ended before the reply did".into())
            }
        };
        let choices = finished.unwrap_or_else(|cause| {
            self.held.truncate(complete);
            self.held.extend_from_slice(recording.dialect.error_event(&cause).as_bytes());
            vec![recording.assembler.cut(Finish::Error, Some(cause))]
        });
        // The head has gone, so a failure is left to the recorder's warning and to `/health`.
        _ = recording.commit(choices).await;
        Some(self.held.split().freeze())
    }
}

fn broke_off(error: &axum::Error) -> String {
    if std::iter::successors(error.source(), |&it| it.source()).any(|it| it.is::<LengthLimitError>()) {
        return format!("the upstream's reply is over {} MiB; ask for fewer tokens", LARGEST_REPLY >> 20);
    }
    format!("the upstream hung up before its reply was whole: {}", root_cause(error))
}
