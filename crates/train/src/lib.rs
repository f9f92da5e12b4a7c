//! Losses, the training loop and evaluation
