description: Make a file with the right text, using the terminal
items: { generate: terminal, count: 1000, seed: 1 }
eval_items: { generate: terminal, count: 120, seed: 2 }
enabled_toolsets: [terminal]
disabled_toolsets: [process]
max_agent_turns: 3
terminal_timeout: 5
default_result_size_chars: 400
preview_size_chars: 200
rewards:
  - { file: "{{ path }}", exact: "{{ answer }}" }
  - { file: "{{ path }}", contains: "{{ answer }}" }
train: { max_tokens: 64, max_length: 1024, lr: 2.0e-4, steps: 40, refill_rounds: 1 }
