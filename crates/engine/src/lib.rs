//! The local [`Backend`](clotho_core::Backend): a frozen transformer and a LoRA adapter on the CPU.
//!
//! It knows token ids, not text, and no processor details: all arithmetic is `clotho_kernels`.

mod adapter;
mod backward;
mod batch;
mod config;
mod error;
mod forward;
mod head;
mod local;
mod memory;
mod model;
mod optimizer;
mod peft;
mod sampler;
mod tensors;

pub use adapter::Adapter;
pub use clotho_kernels::{Cpu, Path as KernelPath, PathError as KernelPathError};
pub use config::Config;
pub use error::EngineError;
pub use local::Local;
pub use memory::{Budget, Job};
pub use model::Model;
pub use peft::{AdapterConfig, BaseModel};
pub use tensors::weight_files;
