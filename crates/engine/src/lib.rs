//! The local [`Backend`](clotho_core::Backend): a frozen transformer and a LoRA adapter on the CPU.
//! [`Generator`] is the same sampler for requests that come and go.
//!
//! It knows token ids, not text, and no processor details: all arithmetic is `clotho_kernels`.

mod adapter;
mod backward;
mod batch;
mod config;
mod error;
pub mod export;
mod forward;
mod generator;
mod head;
mod local;
mod memory;
mod model;
mod optimizer;
mod peft;
mod prefixes;
mod sampler;
mod sequence;
mod tensors;
mod value;

pub use adapter::Adapter;
pub use clotho_kernels::{Cpu, Nucleus, Path as KernelPath, PathError as KernelPathError};
pub use config::Config;
pub use error::EngineError;
pub use generator::Generator;
pub use local::{Labelled, Local};
pub use memory::{Budget, Job, Limits};
pub use model::Model;
pub use peft::{AdapterConfig, BaseModel};
pub use sampler::Failure;
pub use sequence::{Drawn, Request};
pub use tensors::weight_files;
