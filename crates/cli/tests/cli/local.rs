//! `serve --model`.
