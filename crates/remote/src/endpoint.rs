//! A model behind an OpenAI-style endpoint.
