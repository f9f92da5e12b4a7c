//! Keeps held-out prompts out of training. Everything here depends on an item's prompt and files alone, so
//! its side stays the same as a file grows or is reordered, and copies fall on one side.

use std::collections::HashSet;
use std::num::ParseIntError;

use clotho_core::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;

use crate::Item;

const HOLD_OUT_ONE_IN: u128 = 10;

/// A hash of a prompt's words, whatever their case, spacing or Unicode form. Changing it would
/// hold out items that existing adapters were trained on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PromptKey(u128);

impl PromptKey {
    pub fn of(prompt: &[Message]) -> Self {
        let mut hash = Sha256::new();
        for message in prompt {
            for word in message.content.nfc().collect::<String>().to_lowercase().split_whitespace() {
                hash.update(word);
                hash.update(" ");
            }
        }
        Self::from_hash(hash)
    }

    /// Tasks with one prompt may differ in the files that they begin with.
    pub fn with_files(self, files: &[(String, String)]) -> Self {
        if files.is_empty() {
            return self;
        }
        Self::from_hash(Sha256::new_with_prefix(serde_json::json!([self, files]).to_string()))
    }

    fn from_hash(hash: Sha256) -> Self {
        Self(hash.finalize()[..16].iter().fold(0, |key, &byte| key << 8 | u128::from(byte)))
    }

    pub fn is_held_out(self) -> bool {
        self.0.is_multiple_of(HOLD_OUT_ONE_IN)
    }
}

impl From<PromptKey> for String {
    fn from(key: PromptKey) -> Self {
        format!("{:032x}", key.0)
    }
}

impl TryFrom<String> for PromptKey {
    type Error = ParseIntError;

    fn try_from(hex: String) -> Result<Self, ParseIntError> {
        u128::from_str_radix(&hex, 16).map(Self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Training,
    HeldOut,
}

/// The training items and the held-out ones, for data with no held-out source of its own.
pub(crate) fn divide(items: Vec<Item>) -> (Vec<Item>, Vec<Item>) {
    items.into_iter().partition(|item| !key(item).is_held_out())
}

/// Removes the training items whose prompt is also held out, and counts them.
pub(crate) fn remove_overlap(training: &mut Vec<Item>, held_out: &[Item]) -> usize {
    let taken: HashSet<_> = held_out.iter().map(key).collect();
    let before = training.len();
    training.retain(|item| !taken.contains(&key(item)));
    before - training.len()
}

fn key(item: &Item) -> PromptKey {
    PromptKey::of(&item.prompt).with_files(&item.files)
}

#[cfg(test)]
mod tests {
    use clotho_core::Role;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn item(prompt: &str) -> Item {
        Item::new(vec![Message::new(Role::User, prompt)], "a", "test")
    }

    #[test]
    fn the_key_is_the_start_of_the_words_sha256() {
        assert_eq!(key(&item("Two  words")).0, 0xaa2fc7529d0b7d5a0c77b0dfed01072b);
    }

    #[test]
    fn about_a_tenth_is_held_out() {
        let (_, held_out) = divide((0..3000).map(|n| item(&format!("question {n}"))).collect());
        assert!((250..350).contains(&held_out.len()), "{}", held_out.len());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

        #[test]
        fn an_item_keeps_its_side_as_the_file_grows_and_is_reordered(
            old in prop::collection::vec("[a-d ]{1,4}", 0..40),
            new in prop::collection::vec("[a-d ]{1,4}", 0..40),
        ) {
            let (training, held_out) = divide(old.iter().map(|prompt| item(prompt)).collect());
            let (mut later_training, later_held_out) = divide(old.iter().chain(&new).rev().map(|prompt| item(prompt)).collect());
            prop_assert_eq!(training.len() + held_out.len(), old.len());
            prop_assert!(training.iter().all(|item| later_training.contains(item)));
            prop_assert!(held_out.iter().all(|item| later_held_out.contains(item)));
            prop_assert_eq!(remove_overlap(&mut later_training, &later_held_out), 0);
        }

        #[test]
        fn a_retyped_copy_of_a_held_out_prompt_is_not_trained_on(prompt in "[a-cé ]{1,12}") {
            let retyped: String = format!(" {}\r\n", prompt.to_uppercase().replace(' ', "\t ")).nfd().collect();
            let mut training = vec![item(&retyped), item("other")];
            prop_assert_eq!(remove_overlap(&mut training, &[item(&prompt)]), 1);
            prop_assert_eq!(training, [item("other")]);
        }
    }
}
