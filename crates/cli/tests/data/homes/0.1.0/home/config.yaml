model: model
max-tokens: 6
lr: 1e-2
rank: 2
alpha: 8
threads: 1
gate:
  items: 50
