#![cfg(test)]

mod calls;
mod decoding;
mod loading;
mod native;
mod policy;
mod prompts;
mod replies;
mod templates;
mod tiny;
mod tools;
