//! Who may ask. Every request passes here first: a web page from elsewhere gets nothing, and nor
//! does anyone without the token, if there is one. The token goes no further.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use clotho_app::AppError;
use subtle::ConstantTimeEq;

use crate::error::ApiError;
use crate::settings::ip_of;

const TOKEN_HEADERS: [&str; 3] = ["x-clotho-token", "authorization", "x-api-key"];

/// Given to every response that does not set its own.
const PROTECTIONS: [(&str, &str); 4] = [
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    // The token may be in the page's address.
    ("referrer-policy", "same-origin"),
];

pub(crate) struct Guard {
    token: Option<String>,
}

impl Guard {
    pub fn new(listening: IpAddr, token: Option<String>) -> Result<Self, AppError> {
        const CURE: &str = "`openssl rand -hex 16` makes a good one";
        let fits_in_a_path = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte);
        match &token {
            None if !listening.is_loopback() => Err(AppError::Input(format!(
                "other machines can reach {listening}, so it needs a token. Set CLOTHO_TOKEN or give --token; {CURE}"
            ))),
            Some(token) if token.len() < 8 || !token.bytes().all(fits_in_a_path) => {
                Err(AppError::Input(format!(
                    "a token needs at least 8 characters, all letters, digits, `-`, `_`, `.` or `~`; {CURE}"
                )))
            }
            _ => Ok(Self { token }),
        }
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_deref()
    }

    fn check(&self, request: &mut Request) -> Result<(), ApiError> {
        match self.token() {
            // A page that points its own name at us still lacks the token, so any name will do.
            Some(token) => take_token(request, token)?,
            None => check_host(request.headers())?,
        }
        check_site(request)
    }
}

pub(crate) async fn admit(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let mut response = if guard.token().is_some_and(|token| same(path.trim_start_matches('/'), token)) {
        // The page's links are relative to `/TOKEN/`.
        Redirect::temporary(&format!("/{}/", path.trim_start_matches('/'))).into_response()
    } else {
        match guard.check(&mut request) {
            Ok(()) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        }
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Finds the token in the path or in a header, and removes it from both.
fn take_token(request: &mut Request, token: &str) -> Result<(), ApiError> {
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let (first, rest) = target.trim_start_matches('/').split_once('/').unwrap_or_default();
    let unprefixed = same(first, token).then(|| format!("/{rest}"));
    let mut offered = TOKEN_HEADERS.iter().flat_map(|name| request.headers().get_all(*name));
    if unprefixed.is_none() && !offered.any(|value| same(key_in(value), token)) {
        return Err(ApiError::new(
            StatusCode::UNAUTHORIZED,
            "this server needs its token: send it in the header x-clotho-token, or start the path with it, \
             as in /TOKEN/v1",
        ));
    }
    let target = unprefixed.as_deref().unwrap_or(target);
    let uri = target.parse().ok().filter(|_| !target.contains(token));
    *request.uri_mut() = uri
        .ok_or_else(|| ApiError::bad_request("the token belongs at the start of the path, and only there"))?;
    let tainted = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).contains(token);
    let clean = request.headers().iter().filter(|(_, value)| !tainted(value));
    *request.headers_mut() = clean.map(|(name, value)| (name.clone(), value.clone())).collect();
    Ok(())
}

/// A page elsewhere can point its own name at 127.0.0.1, but its requests then carry that name.
fn check_host(headers: &HeaderMap) -> Result<(), ApiError> {
    let is_loopback = |host: &HeaderValue| {
        let ip = Authority::try_from(host.as_bytes()).ok().and_then(|host| ip_of(host.host()));
        ip.is_some_and(|ip| ip.is_loopback())
    };
    if headers.get_all(HOST).iter().all(is_loopback) {
        return Ok(());
    }
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        "this server answers only to localhost and 127.0.0.1. To reach it by another name, start it with --token",
    ))
}

/// Browsers say which page a request comes from. Other clients say nothing, and are let in.
fn check_site(request: &Request) -> Result<(), ApiError> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    let is_ours =
        |origin: &str| origin.split_once("://").is_some_and(|(_, at)| at.eq_ignore_ascii_case(host));
    let follows_link = request.method() == Method::GET
        && request.uri().path() == "/"
        && header("sec-fetch-dest") == Some("document");
    let from_here = matches!(header("sec-fetch-site"), None | Some("same-origin" | "none"));
    if header("origin").is_none_or(is_ours) && (from_here || follows_link) {
        return Ok(());
    }
    Err(ApiError::new(
        StatusCode::FORBIDDEN,
        "requests from other web pages are refused. Call this server from a program, or from its own page",
    ))
}

/// The keys among a request's headers and in its query.
pub(crate) fn credentials(head: &Parts) -> impl Iterator<Item = &str> {
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), key_in(value)));
    let query = head.uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let is_secret =
        |name: &str| ["authorization", "key", "token", "secret"].iter().any(|end| name.ends_with(end));
    headers.chain(query).filter_map(move |(name, key)| is_secret(name).then_some(key))
}

/// Without a scheme, such as `Bearer`.
fn key_in(value: &HeaderValue) -> &str {
    value.to_str().unwrap_or_default().split_whitespace().next_back().unwrap_or_default()
}

fn same(offered: &str, token: &str) -> bool {
    offered.as_bytes().ct_eq(token.as_bytes()).into()
}
