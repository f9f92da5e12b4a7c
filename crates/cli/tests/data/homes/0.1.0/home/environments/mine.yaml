description: Answer in at most twelve words
items:
  - why the sky is blue
  - how bread rises
  - what a comet is
  - how a magnet works
  - why ice floats
  - what causes thunder
  - how bees make honey
  - why leaves fall
eval_items: [why the sea is salty, how a kite flies, what a volcano is, why we sleep]
prompt: "Briefly explain {{ prompt }}."
rewards:
  - word_limit: 12
  - { regex: '[.!]$', name: finished, weight: 0.25 }
train: { steps: 8, batch_size: 16, max_tokens: 32, lr: 3.0e-4, truncated: score }
