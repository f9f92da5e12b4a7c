description: Choose the right tool, and fill in its arguments
items: { generate: calls, count: 1000, seed: 1 }
eval_items: { generate: calls, count: 120, seed: 2 }
rewards:
  - calls: calls
train: { max_tokens: 64, lr: 2.0e-4 }
