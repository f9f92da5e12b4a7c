//! `serve --upstream`.
