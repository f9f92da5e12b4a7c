//! What may become part of a path. Every name from a user or a server passes one of these first,
//! so none can lead out of the cache.

use std::path::{Component, Path};

/// `name` or `owner/name`. `--` is taken: it stands for the slash in the cache's folder names.
pub fn is_repo_id(id: &str) -> bool {
    let is_part = |part: &str| is_word(part, 96) && !part.contains("--") && !part.contains("..");
    id.splitn(2, '/').all(is_part)
}

pub fn is_etag(etag: &str) -> bool {
    is_word(etag, 128)
}

pub fn is_commit(name: &str) -> bool {
    is_hex(name, 40)
}

pub fn is_sha256(name: &str) -> bool {
    is_hex(name, 64)
}

/// A file or a revision: a path that only descends, on any system.
pub fn is_relative_path(name: &str) -> bool {
    !name.contains(['\\', '\0'])
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn is_word(word: &str, longest: usize) -> bool {
    (1..=longest).contains(&word.len())
        && !word.starts_with(['.', '-'])
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_one_or_two_plain_words() {
        for id in ["gpt2", "Qwen/Qwen2.5-0.5B_x"] {
            assert!(is_repo_id(id), "{id}");
        }
        for id in ["", "a/", "/a", "a/b/c", "../a", "./a", "a--b", "a b", "a?b", "é"] {
            assert!(!is_repo_id(id), "{id}");
        }
    }

    #[test]
    fn a_relative_path_only_descends() {
        for name in [".gitattributes", "refs/pr/1", "data/a b#1.json"] {
            assert!(is_relative_path(name), "{name}");
        }
        for name in ["", "/a", "..", "a/../../b", "a//b", "a/.", "..\\a"] {
            assert!(!is_relative_path(name), "{name}");
        }
    }
}
