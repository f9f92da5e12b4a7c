//! The routes that a push takes.

use std::collections::{BTreeMap, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Commit, Fault, LARGE, Request, Response, State, sha256};
use crate::RepoKind;

/// The one token that may push.
pub const WRITER: &str = "hf_writer";
/// A file that is larger than this goes to storage in parts of this size.
pub const PART: usize = 4 * LARGE;

#[derive(Default)]
pub(super) struct Uploads {
    /// Whether each dataset that may be pushed to is private.
    pub privacy: HashMap<String, bool>,
    /// What storage has been sent, by the path of its link.
    pub received: BTreeMap<String, Vec<u8>>,
}

impl State {
    /// `None` if the request is for another route.
    pub(super) fn push(&mut self, request: &Request) -> Option<Response> {
        let path = Vec::from_iter(request.path.split('/').skip(1));
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let is_ours =
            request.method == "POST" || matches!(path[..], ["api", "whoami-v2"] | ["api", "datasets", _, _]);
        if !is_ours {
            return None;
        } else if request.token.as_deref() != Some(WRITER) {
            return Some(refusal(401, "Invalid credentials in Authorization header"));
        }
        Some(match path[..] {
            ["api", "whoami-v2"] => answer(json!({ "name": "acme" })),
            ["api", "datasets", owner, name] => match self.uploads.privacy.get(&format!("{owner}/{name}")) {
                Some(private) => answer(json!({ "private": private })),
                None => refusal(404, "Repository not found"),
            },
            ["api", "repos", "create"] if body["organization"] != "acme" => {
                refusal(403, "You don't have the rights to create a dataset under this namespace")
            }
            ["api", "repos", "create"] => {
                self.uploads
                    .privacy
                    .insert(format!("acme/{}", text(&body["name"])), body["visibility"] == "private");
                answer(json!({}))
            }
            ["api", "datasets", _, _, "preupload", "main"] => {
                let files = body["files"].as_array()?.iter().map(|file| {
                    let mode = if size(file) >= LARGE { "lfs" } else { "regular" };
                    json!({ "path": file["path"], "uploadMode": mode, "shouldIgnore": false })
                });
                answer(json!({ "files": Value::from_iter(files) }))
            }
            ["datasets", _, _, "info", "lfs", "objects", "batch"] => {
                answer(json!({ "objects": [self.actions(&body["objects"][0])] }))
            }
            ["api", "datasets", owner, name, "commit", "main"] => self
                .take_commit(format!("{owner}/{name}"), &request.body)
                .unwrap_or(refusal(422, "Bad commit")),
            _ => Response::new(404, ""),
        })
    }

    /// A file or a part of one, or else the word that all the parts have come.
    pub(super) fn receive(&mut self, request: &Request) -> Response {
        if let Some(Fault::Status(status)) = self.faults.pop_front() {
            return Response::new(status, "");
        }
        let received = &mut self.uploads.received;
        let content = if request.method == "PUT" {
            request.body.clone()
        } else {
            let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let parts = body["parts"].as_array().into_iter().flatten().filter_map(|part| {
                let content = received.remove(&format!("{}/{}", request.path, part["partNumber"]))?;
                (part["etag"] == sha256(&content)).then_some(content)
            });
            parts.flatten().collect()
        };
        let etag = sha256(&content);
        received.insert(request.path.clone(), content);
        Response::new(200, "").header("etag", etag)
    }

    fn actions(&self, object: &Value) -> Value {
        let path = format!("/storage/{}", text(&object["oid"]));
        if self.uploads.received.contains_key(&path) {
            return object.clone();
        }
        let href = format!("{}{path}", self.storage.as_deref().unwrap_or_default());
        let mut upload = json!({ "href": href });
        if size(object) > PART {
            let links =
                (1..=size(object).div_ceil(PART)).map(|part| (part.to_string(), format!("{href}/{part}")));
            upload["header"] = links.chain([("chunk_size".into(), PART.to_string())]).collect();
        }
        json!({ "oid": object["oid"], "size": object["size"], "actions": { "upload": upload } })
    }

    fn take_commit(&mut self, id: String, body: &[u8]) -> Option<Response> {
        let mut files = self.files(&id);
        for line in serde_json::Deserializer::from_slice(body).into_iter::<Value>().skip(1) {
            let line = line.ok()?;
            let (file, oid) = (&line["value"], text(&line["value"]["oid"]));
            let content = match text(&line["key"]) {
                "file" => BASE64_STANDARD.decode(text(&file["content"])).ok()?,
                _ => self
                    .uploads
                    .received
                    .get(&format!("/storage/{oid}"))
                    .filter(|it| sha256(it) == oid)?
                    .clone(),
            };
            files.insert(text(&file["path"]).to_owned(), content);
        }
        Some(answer(json!({ "commitOid": self.add(RepoKind::Dataset, id, files) })))
    }

    pub(super) fn files(&self, id: &str) -> BTreeMap<String, Vec<u8>> {
        let is_wanted = |commit: &&Commit| commit.kind == RepoKind::Dataset && commit.id == id;
        self.commits.iter().rfind(is_wanted).map(|commit| commit.files.clone()).unwrap_or_default()
    }
}

fn answer(body: Value) -> Response {
    Response::new(200, body.to_string())
}

fn refusal(status: u16, error: &str) -> Response {
    Response::new(status, json!({ "error": error }).to_string())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn size(file: &Value) -> usize {
    file["size"].as_u64().unwrap_or_default() as usize
}
