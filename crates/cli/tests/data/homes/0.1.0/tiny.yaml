model: model
max-tokens: 6
lr: 1e-2
rank: 4
alpha: 8
threads: 1
