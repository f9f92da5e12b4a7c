//! The sampler for requests that come and go: one copy of a model, under any number of adapters.

use std::sync::Arc;

use clotho_kernels::{Cpu, KvCache};

use crate::forward::Activations;
use crate::head::Head;
use crate::sampler::Sampler;
use crate::{Drawn, EngineError, Failure, Limits, Model, Request};

pub struct Generator {
    cpu: Cpu,
    model: Arc<Model>,
    sampler: Sampler,
    cache: KvCache,
    activations: Activations,
    head: Head,
}

impl Generator {
    /// `limits` should have the pages for the longest sequence, which gets them in any case.
    pub fn new(cpu: Cpu, model: impl Into<Arc<Model>>, limits: Limits) -> Self {
        let model: Arc<Model> = model.into();
        let config = model.config();
        Self {
            sampler: Sampler::new(limits),
            cache: KvCache::new(config.heads, config.layers),
            activations: Activations::new(config),
            head: Head::new(config),
            cpu,
            model,
        }
    }

    /// Queues a sequence under an `id` that no other has.
    pub fn start(&mut self, id: usize, request: Request) -> Result<(), EngineError> {
        self.model.config().check(&request.sample.prompt, request.sample.max_tokens)?;
        self.sampler.start(id, request);
        Ok(())
    }

    /// Ends a sequence early, which frees its place and its pages.
    pub fn end(&mut self, id: usize) {
        self.sampler.end(id);
    }

    pub fn is_idle(&self) -> bool {
        self.sampler.is_idle()
    }

    /// One forward pass. It draws nothing if it only gets part of the way through a prompt.
    pub fn tick(&mut self) -> Result<Vec<Drawn>, Failure> {
        self.sampler.tick(&self.cpu, &self.model, &mut self.cache, &mut self.activations, &mut self.head)
    }

    /// The most pages of keys and values that it has held at once.
    pub fn peak_pages(&self) -> usize {
        self.cache.pages()
    }
}
