//! The local backend: a transformer with LoRA on the CPU
