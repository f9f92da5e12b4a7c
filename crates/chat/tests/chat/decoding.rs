use std::sync::LazyLock;

use clotho_chat::{Chat, Detokenizer};
use clotho_core::TokenId;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};

use crate::tiny::{END, Model, START, TEMPLATE, chat, reference};

static BYTE_LEVEL: LazyLock<Chat> = LazyLock::new(|| chat(TEMPLATE));

/// As Llama 2's: a space is part of the word after it, and what the vocabulary lacks comes as bytes.
static SENTENCEPIECE: LazyLock<Chat> = LazyLock::new(|| {
    let pieces = ["▁", "▁a", "b", "<0xC3>", "<0xA9>", "<0x0A>"].map(String::from);
    let vocab = Map::from_iter(pieces.into_iter().zip((0..).map(Value::from)));
    let decoders = json!([
        { "type": "Replace", "pattern": { "String": "▁" }, "content": " " },
        { "type": "ByteFallback" },
        { "type": "Fuse" },
        { "type": "Strip", "content": " ", "start": 1, "stop": 0 },
    ]);
    let tokenizer = json!({
        "model": { "type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": true },
        "decoder": { "type": "Sequence", "decoders": decoders },
    });
    Model::new(TEMPLATE).with("tokenizer.json", tokenizer).load().unwrap()
});

fn pieces(chat: &Chat, mut detokenizer: Detokenizer, ids: &[TokenId]) -> Vec<String> {
    let mut pieces = Vec::from_iter(ids.iter().map(|&id| detokenizer.push(chat, id).unwrap()));
    pieces.push(detokenizer.held(chat).unwrap());
    pieces
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The last id in each range is one that the tokenizer lacks.
    #[test]
    fn the_pieces_of_any_tokens_add_up_to_their_text(bytes in vec(0..262u32, 0..30), words in vec(0..7u32, 0..20)) {
        for (chat, ids) in [(&*BYTE_LEVEL, bytes), (&*SENTENCEPIECE, words)] {
            prop_assert_eq!(pieces(chat, Detokenizer::default(), &ids).concat(), chat.decode(&ids).unwrap());
        }
    }

    #[test]
    fn a_character_comes_whole_as_soon_as_its_last_byte_does(text in "[a é日🧵\n\u{ad}]{0,20}") {
        let ids = BYTE_LEVEL.encode_raw(&text).unwrap().split_off(1);
        let mut pieces = pieces(&BYTE_LEVEL, Detokenizer::default(), &ids);
        pieces.retain(|piece| !piece.is_empty());
        prop_assert_eq!(pieces, Vec::from_iter(text.chars().map(String::from)));
        prop_assert_eq!(Vec::from_iter(ids.iter().flat_map(|&id| BYTE_LEVEL.bytes(id).unwrap())), text.as_bytes());
    }
}

#[test]
fn text_that_continues_a_prompt_keeps_its_first_space_and_its_first_bytes() {
    let chat = &*SENTENCEPIECE;
    let after = |prompt, ids| pieces(chat, Detokenizer::after(chat, prompt), ids).concat();
    assert_eq!([after(&[], &[1, 2]), after(&[2], &[1, 2]), after(&[3, 4], &[3, 4])], ["ab", " ab", "é"]);
    assert_eq!([1, 3].map(|id| chat.bytes(id).unwrap()), [&b" a"[..], b"\xc3"]);
}

#[test]
fn raw_text_has_its_control_tokens_and_one_start_token_if_the_tokenizer_wants_it() {
    let expected = [vec![START], reference("a"), vec![END]].concat();
    assert_eq!(BYTE_LEVEL.encode_raw("a<|end|>").unwrap(), expected);
    assert_eq!(BYTE_LEVEL.encode_raw("<s>a<|end|>").unwrap(), expected);
    assert_eq!(SENTENCEPIECE.encode_raw("b").unwrap(), [2]);
}
