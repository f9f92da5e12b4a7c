#![cfg(test)]

mod decoding;
mod loading;
mod policy;
mod prompts;
mod replies;
mod templates;
mod tiny;
mod tools;
