//! Workflows: runs, adapters and evaluation
