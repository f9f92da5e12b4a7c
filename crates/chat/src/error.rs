use std::path::PathBuf;

use crate::Chat;

#[derive(Debug, thiserror::Error)]
pub enum ChatError {
    #[error(
        "{0} has no tokenizer.json; choose a model that has one, or write it with transformers: \
         AutoTokenizer.from_pretrained(folder).save_pretrained(folder)"
    )]
    NoTokenizer(PathBuf),
    #[error(
        "{0} has no chat template, so it is probably a base model; use an instruct model, or add a \
         chat_template.jinja to the folder"
    )]
    NoTemplate(PathBuf),
    #[error("cannot read {path}: {error}")]
    Unreadable { path: PathBuf, error: std::io::Error },
    #[error("{path} is truncated or damaged ({reason}); delete it and download it again")]
    Damaged { path: PathBuf, reason: String },
    #[error("the chat template cannot be parsed ({0}); put a corrected chat_template.jinja beside the model")]
    Syntax(String),
    /// The template called `raise_exception`.
    #[error("the model's chat template refuses these messages: {0}")]
    Refused(String),
    #[error("the model's chat template failed on these messages: {0}")]
    Render(String),
    #[error(
        "the model's chat template does too much work on these messages; send fewer, or put a corrected \
         chat_template.jinja beside the model"
    )]
    Runaway,
    #[error(
        "the model's chat template does too much work even on one short message; put a corrected \
         chat_template.jinja beside the model"
    )]
    Endless,
    #[error("the prompt is over {} MiB, which is past any model's context length; shorten it", Chat::LONGEST_TEXT >> 20)]
    TooLong,
    #[error("the prompt is empty; give at least one message in a role that the model's template knows")]
    Empty,
    #[error("the model's tokenizer failed: {0}")]
    Tokenizer(String),
}
