//! Messages to tokens and back, with the model's own template and tokenizer. The text is that
//! of transformers' `apply_chat_template`. Nothing here knows about weights.

pub mod calls;
mod chat;
mod codec;
mod detokenizer;
mod error;
mod folder;
pub mod hermes;
mod native;
mod policy;
mod reply;
mod sequel;
mod spelt;
mod template;
mod tools;
mod vocabulary;

pub use chat::{Chat, Prompt};
pub use detokenizer::Detokenizer;
pub use error::ChatError;
pub use policy::ChatPolicy;
pub use reply::answer_text;
pub use template::{Conversation, Template};
pub use vocabulary::{Token, Vocabulary};
