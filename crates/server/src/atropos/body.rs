//! Bodies, which may be gzipped in either direction.

use std::io::{Read, Write};

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::routes::Fault;

/// Smaller replies gain nothing from gzip.
const WORTH_PACKING: usize = 1000;

/// A request's body as it came.
pub(super) struct Packed {
    bytes: Bytes,
    is_gzip: bool,
    limit: usize,
}

impl Packed {
    /// `limit` holds before and after inflating.
    pub async fn receive(request: Request, limit: usize) -> Result<Self, Fault> {
        let encoding = request.headers().get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase());
        let is_gzip = match encoding.as_deref() {
            None | Some(b"identity") => false,
            Some(b"gzip" | b"x-gzip") => true,
            Some(_) => return Err(Fault::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a body is plain or gzip")),
        };
        match Limited::new(request.into_body(), limit).collect().await {
            Ok(body) => Ok(Self { bytes: body.to_bytes(), is_gzip, limit }),
            Err(error) if error.is::<LengthLimitError>() => Err(too_large("has", limit)),
            Err(error) => Err(Fault::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))),
        }
    }

    pub fn unpack(self) -> Result<Bytes, Fault> {
        if !self.is_gzip || self.bytes.is_empty() {
            return Ok(self.bytes);
        }
        let mut plain = Vec::with_capacity(self.bytes.len().saturating_mul(4).min(self.limit));
        match MultiGzDecoder::new(&self.bytes[..]).take(self.limit as u64 + 1).read_to_end(&mut plain) {
            Ok(len) if len > self.limit => Err(too_large("inflates to", self.limit)),
            Ok(_) => Ok(plain.into()),
            Err(error) => Err(Fault::new(
                StatusCode::BAD_REQUEST,
                format!("the body is marked as gzip, but is cut short or damaged ({error}); send it again"),
            )),
        }
    }
}

fn too_large(verb: &str, limit: usize) -> Fault {
    let why = format!("the body {verb} more than {limit} bytes; send less at once, or raise --max-body");
    Fault::new(StatusCode::PAYLOAD_TOO_LARGE, why)
}

/// A reply whose JSON is already written.
pub(super) fn reply(json: Vec<u8>, may_pack: bool) -> Response {
    let kind = [(CONTENT_TYPE, "application/json")];
    let pack = || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&json).and_then(|()| encoder.finish()).ok()
    };
    match (may_pack && json.len() >= WORTH_PACKING).then(pack).flatten() {
        Some(packed) => (kind, [(CONTENT_ENCODING, "gzip")], packed).into_response(),
        None => (kind, json).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_reply_is_packed_only_if_that_is_allowed() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        for (len, may_pack, is_packed) in [(999, true, false), (5000, false, false), (5000, true, true)] {
            let (head, body) = reply(vec![b' '; len], may_pack).into_parts();
            let mut request = Request::new(body);
            *request.headers_mut() = head.headers;
            let packed = runtime.block_on(Packed::receive(request, len)).unwrap();
            assert_eq!(packed.bytes.len() < len, is_packed);
            assert_eq!(packed.unpack().unwrap(), vec![b' '; len]);
        }
    }
}
