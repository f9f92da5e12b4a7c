#![cfg(test)]

mod decoding;
mod loading;
mod policy;
mod prompts;
mod templates;
mod tiny;
mod tools;
