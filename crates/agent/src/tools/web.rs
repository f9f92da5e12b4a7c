//! `web_search`, through a SearXNG service, and `web_extract`.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use reqwest::blocking::{Client, ClientBuilder};
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Url, redirect};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{CallError, Keys, Tool};

const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_URLS: usize = 5;
const MOST_REDIRECTS: usize = 5;
const MOST_BYTES: u64 = 2 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WebSettings {
    pub search_url: Option<String>,
    /// Hosts, with a port or without, that `web_extract` may read though their addresses are private.
    pub allow_private_hosts: Vec<String>,
}

#[derive(Deserialize)]
struct Search {
    query: String,
    limit: Option<usize>,
}

#[derive(Deserialize)]
struct Extract {
    urls: Vec<String>,
    char_limit: Option<usize>,
}

impl WebSettings {
    pub(super) fn tools(&self, key: Keys<'_>) -> [Tool; 2] {
        let (service, allowed) = (self.search_url(key), self.allow_private_hosts.clone());
        let parameters = [("query*", "string"), ("limit", "integer")];
        let search = Tool::new(["web", "web_search", "Search the web."], &parameters, move |_, asked| {
            service.clone().and_then(|url| search(url, asked)).map_err(CallError::Service)
        });
        let about = ["web", "web_extract", "Read up to 5 web pages as text."];
        let extract = Tool::new(
            about,
            &[("urls*", "strings"), ("char_limit", "integer")],
            move |_, asked: Extract| {
                if asked.urls.len() > MOST_URLS {
                    return Err(CallError::Told(format!("give at most {MOST_URLS} urls")));
                }
                let most = asked.char_limit.unwrap_or(15_000);
                let results = asked.urls.iter().map(|url| match fetch(url, &allowed) {
                Ok((title, text)) => json!({ "url": url, "title": title, "content": String::from_iter(text.chars().take(most)), "error": null }),
                Err(error) => json!({ "url": url, "title": "", "content": "", "error": error }),
            });
                Ok(json!({ "results": Vec::from_iter(results) }))
            },
        );
        [search.reading(), extract.reading()]
    }

    pub(super) fn search_url(&self, key: Keys<'_>) -> Result<Url, String> {
        let given = self.search_url.clone().or_else(|| key("SEARXNG_URL"));
        let mut url = given.and_then(|url| web_url(&url, None)).ok_or(
            "web_search needs a SearXNG service; give its http address as `search_url` or SEARXNG_URL, or put \
             web_search among `disabled_toolsets`",
        )?;
        url.set_path(&format!("{}/search", url.path().trim_end_matches('/').trim_end_matches("/search")));
        Ok(url)
    }
}

fn client() -> ClientBuilder {
    Client::builder().user_agent(concat!("clotho/", env!("CARGO_PKG_VERSION"))).timeout(TIMEOUT)
}

fn web_url(text: &str, base: Option<&Url>) -> Option<Url> {
    Url::options().base_url(base).parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn search(mut url: Url, Search { query, limit }: Search) -> Result<Value, String> {
    if query.trim().is_empty() {
        return Ok(json!({ "success": false, "error": "the query is empty" }));
    }
    url.query_pairs_mut().append_pair("q", &query).append_pair("format", "json");
    let body = client().build().and_then(|client| client.get(url).send()?.error_for_status()?.bytes());
    let cure = "check `search_url`, and that the service allows the json format";
    let body = body.map_err(|error| format!("the search service failed: {}; {cure}", error.without_url()))?;
    let found: Value = serde_json::from_slice(&body).unwrap_or_default();
    let results =
        found["results"].as_array().ok_or(format!("the search service sent no `results`; {cure}"))?;
    let web = results.iter().take(limit.unwrap_or(5)).zip(1..).map(|(it, position)| {
        json!({ "title": it["title"], "url": it["url"], "description": it["content"], "position": position })
    });
    Ok(json!({ "success": true, "data": { "web": Vec::from_iter(web) } }))
}

/// The title and the text. Each hop goes to the very addresses that were checked, and by no proxy, which
/// would look the name up again.
fn fetch(address: &str, allowed: &[String]) -> Result<(String, String), String> {
    let (mut next, started) = (web_url(address, None), Instant::now());
    for _ in 0..=MOST_REDIRECTS {
        let url = next.ok_or("this is not an http or https address")?;
        let addresses = addresses(&url, allowed)?;
        let client = client().no_proxy().redirect(redirect::Policy::none());
        let client = client.resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses).build();
        let response = client.and_then(|client| client.get(url.clone()).send()?.error_for_status());
        let response = response.map_err(|error| error.without_url().to_string())?;
        let header = |name| {
            response.headers().get(name).and_then(|it| it.to_str().ok()).unwrap_or_default().to_owned()
        };
        if response.status().is_redirection() {
            next = web_url(&header(LOCATION), Some(&url));
            continue;
        }
        let (kind, mut body) = (header(CONTENT_TYPE).to_lowercase(), Vec::new());
        // The client's timeout is for each read, and a page may drip for ever.
        let (mut response, mut chunk) = (response.take(MOST_BYTES), [0; 8192]);
        while let count @ 1.. = response.read(&mut chunk).map_err(|error| error.to_string())? {
            body.extend(&chunk[..count]);
            if started.elapsed() > TIMEOUT {
                return Err("it takes too long".into());
            }
        }
        let text = String::from_utf8_lossy(&body);
        return match kind.as_str() {
            _ if kind.contains("html") => Ok((plain(title(&text).unwrap_or_default())?, plain(&text)?)),
            _ if body.contains(&0) || kind.contains("pdf") => Err(format!("this is {kind}, and not text")),
            _ => Ok((String::new(), text.into_owned())),
        };
    }
    Err("it redirects too many times".into())
}

fn addresses(url: &Url, allowed: &[String]) -> Result<Vec<SocketAddr>, String> {
    let addresses =
        url.socket_addrs(|| None).map_err(|error| format!("its host cannot be found: {error}"))?;
    let host = url.host_str().unwrap_or_default();
    let names = [host.to_owned(), format!("{host}:{}", url.port_or_known_default().unwrap_or_default())];
    let is_allowed = allowed.iter().any(|it| names.iter().any(|name| name.eq_ignore_ascii_case(it)));
    match is_allowed || addresses.iter().all(|address| is_public(address.ip())) {
        true => Ok(addresses),
        false => Err("this is a private address, which is not allowed".into()),
    }
}

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => !matches!(
            v4.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..128, ..]
                | [169, 254, ..]
                | [172, 16..32, ..]
                | [192, 168, ..]
                | [192, 0, 0, _]
                | [198, 18 | 19, ..]
        ),
        // NAT64 and 6to4 carry an IPv4 address, and Teredo hides one.
        IpAddr::V6(v6) => match v6.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, second, ..] => first >> 13 == 1 && (first, second) != (0x2001, 0),
        },
    }
}

fn title(html: &str) -> Option<&str> {
    let lower = html.to_ascii_lowercase();
    let opening = lower.find("<title")?;
    let start = opening + lower[opening..].find('>')? + 1;
    Some(&html[start..start + lower[start..].find("</title")?])
}

fn plain(html: &str) -> Result<String, String> {
    let reader = html2text::config::plain_no_decorate().raw_mode(true).allow_width_overflow();
    Ok(reader.string_from_read(html.as_bytes(), 10_000).map_err(|error| error.to_string())?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are only parsed. Nothing is sent to any of them.
    #[test]
    fn an_address_is_private_however_it_is_spelt() {
        let private = "127.0.0.1 2130706433 0x7f.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
                       [::1] [::] [fe80::1] [fd00::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::]";
        let check = |host: &str| addresses(&web_url(&format!("http://{host}/"), None).unwrap(), &[]);
        private
            .split_whitespace()
            .for_each(|host| assert!(check(host).unwrap_err().contains("private"), "{host}"));
        ["203.0.113.7", "172.32.0.1", "[2001:db8::1]"]
            .iter()
            .for_each(|host| assert!(check(host).is_ok(), "{host}"));
    }
}
