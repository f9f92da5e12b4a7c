//! The server that requests are relayed to. Only headers are changed on the way, in either direction.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONNECTION, CONTENT_SECURITY_POLICY, VIA};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::response::Response;
use clotho_app::AppError;
use clotho_core::TurnId;
use reqwest::{Client, Url, redirect};

use crate::error::ApiError;
use crate::settings::ip_of;

/// The only timeout: a model may think for as long as its client will wait.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

const HOP_BY_HOP: [&str; 6] = ["connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

/// A compressed reply could not be recorded, and the rest are addressed to us.
const NOT_SENT: [&str; 5] = ["accept-encoding", "expect", "host", "origin", "referer"];

/// With CORS, these would let the upstream set a browser's rules for our origin.
const NOT_RETURNED: [&str; 7] = [
    "alt-svc",
    "clear-site-data",
    "cross-origin-resource-policy",
    "referrer-policy",
    "refresh",
    "strict-transport-security",
    "x-frame-options",
];

pub(crate) struct Upstream {
    /// Stands for our `/v1`.
    base: Url,
    client: Client,
    /// Marks what we send, so that it is known if it comes back.
    via: HeaderValue,
}

impl Upstream {
    pub fn new(url: &str, listening: SocketAddr) -> Result<Self, AppError> {
        let base = read_base(url).map_err(|why| {
            AppError::Input(format!("--upstream {why}. Give a base URL, such as http://localhost:11434/v1"))
        })?;
        let ip = base.host_str().and_then(ip_of);
        let here = ip.is_some_and(|ip| ip.is_loopback() || ip.is_unspecified());
        let at_our_ip = ip == Some(listening.ip()) || here && listening.ip().is_unspecified();
        if at_our_ip && base.port_or_known_default() == Some(listening.port()) {
            return Err(AppError::Input(format!(
                "--upstream {base} is this very server. Give the address of the model's server, or another --port"
            )));
        }
        let mut client = Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true);
        if here {
            client = client.no_proxy();
        }
        if here && base.scheme() == "http" {
            // Loading the system's certificates is slow, and fails where there are none.
            client = client.tls_certs_only([]);
        }
        let failed =
            |error: &dyn Error| AppError::Failed(format!("cannot make a client: {}", root_cause(error)));
        let via = format!("1.1 clotho-{:x}", TurnId::fresh().0).try_into().map_err(|error| failed(&error))?;
        Ok(Self { base, client: client.build().map_err(|error| failed(&error))?, via })
    }

    pub fn url(&self) -> &str {
        self.base.as_str()
    }

    pub fn refuse_loop(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let ours = self.via.to_str().unwrap_or_default();
        if headers.get_all(VIA).iter().any(|via| via.to_str().is_ok_and(|via| via.contains(ours))) {
            let message =
                format!("the upstream, {}, leads back to this server; change --upstream", self.base);
            return Err(ApiError::new(StatusCode::LOOP_DETECTED, message));
        }
        Ok(())
    }

    /// Returns when the reply's head has come. Dropping its body hangs up.
    pub async fn send(&self, head: &Parts, body: Option<reqwest::Body>) -> Result<Response, ApiError> {
        // A browser sends us the cookies of everything else on localhost.
        let from_browser = head.headers.contains_key("sec-fetch-site");
        let mut request = reqwest::Request::new(head.method.clone(), self.locate(&head.uri));
        *request.body_mut() = body;
        *request.headers_mut() = end_to_end(&head.headers, |name| {
            NOT_SENT.contains(&name) || name.starts_with("sec-fetch-") || from_browser && name == "cookie"
        });
        request.headers_mut().append(VIA, self.via.clone());
        let reply = self.client.execute(request).await.map_err(|error| self.unreachable(&error))?;

        let status = reply.status();
        let mut headers = end_to_end(reply.headers(), |name| {
            NOT_RETURNED.contains(&name)
                || name.starts_with("access-control-")
                || from_browser && name == "set-cookie"
        });
        // Whatever the upstream sends, a browser must not run it as ours.
        headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox; default-src 'none'"));
        let mut response = Response::new(Body::new(reqwest::Body::from(reply)));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }

    /// What is not under `/v1` lies beside it, as Ollama's `/api/tags` does.
    fn locate(&self, uri: &Uri) -> Url {
        let base = self.base.path();
        let mut url = self.base.clone();
        url.set_path(&match uri.path().strip_prefix("/v1/") {
            Some(rest) => format!("{base}/{rest}"),
            None => format!("{}{}", base.strip_suffix("/v1").unwrap_or(base), uri.path()),
        });
        url.set_query(uri.query());
        url
    }

    fn unreachable(&self, error: &reqwest::Error) -> ApiError {
        let (base, cause) = (&self.base, root_cause(error));
        let message = if error.is_connect() {
            format!(
                "cannot reach the upstream, {base}: {cause}. Check that it is running, and that --upstream is right"
            )
        } else {
            format!("the upstream, {base}, gave no answer: {cause}. Try again, or look at its log")
        };
        ApiError::new(StatusCode::BAD_GATEWAY, message)
    }
}

/// The outer errors say only that a request failed, and repeat its URL, which may hold a key.
pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Forgives a missing `/v1`, a whole endpoint's URL, and no scheme before a loopback address.
fn read_base(text: &str) -> Result<Url, String> {
    let (text, has_scheme) = (text.trim(), text.contains("://"));
    let mut url = Url::parse(&if has_scheme { text.to_owned() } else { format!("http://{text}") })
        .map_err(|error| format!("is not a URL: {error}"))?;
    let is_loopback = url.host_str().and_then(ip_of).is_some_and(|ip| ip.is_loopback());
    if !matches!(url.scheme(), "http" | "https") || !(has_scheme || is_loopback) {
        return Err("must start with http:// or https://".into());
    }
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err("cannot hold a password or a query, which are the client's to send".into());
    }
    let path = url.path().trim_end_matches('/');
    let endpoints = ["/chat/completions", "/completions", "/messages", "/responses", "/models"];
    let path = endpoints.iter().find_map(|endpoint| path.strip_suffix(endpoint)).unwrap_or(path);
    // Some providers number their API otherwise: `/v1beta/openai`, `/api/paas/v4`.
    let is_version = |segment: &str| matches!(segment.as_bytes(), [b'v', b'0'..=b'9', ..]);
    let path = if path.split('/').any(is_version) { path.to_owned() } else { format!("{path}/v1") };
    url.set_path(&path);
    url.set_fragment(None);
    Ok(url)
}

/// The headers that are meant for the far end, less Clotho's own and those `withheld`.
fn end_to_end(headers: &HeaderMap, withheld: impl Fn(&str) -> bool) -> HeaderMap {
    let listed =
        headers.get_all(CONNECTION).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    let listed = Vec::from_iter(listed.map(str::trim));
    let stops_here = |name: &str| {
        HOP_BY_HOP.contains(&name)
            || name.starts_with("proxy-")
            || name.starts_with("x-clotho-")
            || listed.iter().any(|listed| listed.eq_ignore_ascii_case(name))
            || withheld(name)
    };
    let onward = headers.iter().filter(|(name, _)| !stops_here(name.as_str()));
    onward.map(|(name, value)| (name.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_url_is_read_as_people_write_it() {
        for (written, meant) in [
            ("http://localhost:11434", "http://localhost:11434/v1"),
            ("localhost:11434/v1/", "http://localhost:11434/v1"),
            (" https://example.com/v1/chat/completions ", "https://example.com/v1"),
            ("https://example.com/api", "https://example.com/api/v1"),
            ("https://example.com/v1beta/openai/", "https://example.com/v1beta/openai"),
        ] {
            assert_eq!(read_base(written).unwrap().as_str(), meant);
        }
        for wrong in
            ["", "example.com/v1", "ftp://example.com", "https://me:pw@example.com", "http://a/v1?key=k"]
        {
            assert!(read_base(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn no_path_leads_to_another_host() {
        let upstream = Upstream::new("http://127.0.0.1:2/api/v1", ([127, 0, 0, 1], 1).into()).unwrap();
        let locate = |path: &str| upstream.locate(&path.parse().unwrap()).to_string();
        assert_eq!(locate("/v1/files?after=a%20b"), "http://127.0.0.1:2/api/v1/files?after=a%20b");
        assert_eq!(locate("/props"), "http://127.0.0.1:2/api/props");
        for odd in ["//example.com/", "/../@example.com", "http://example.com/v1/files"] {
            assert!(locate(odd).starts_with("http://127.0.0.1:2/"), "{odd}");
        }
    }
}
