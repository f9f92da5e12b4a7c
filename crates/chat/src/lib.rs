//! Messages to tokens and back, with the model's own template
