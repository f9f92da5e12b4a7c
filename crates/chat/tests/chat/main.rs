#![cfg(test)]

mod loading;
mod policy;
mod prompts;
mod templates;
mod tiny;
