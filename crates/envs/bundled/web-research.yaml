description: Answer a question from several sources on the web
dataset_name: google/frames-benchmark
dataset_split: test
prompt: |
  Research this question on the web. Answer it, and give the addresses of your sources.

  {{ prompt | question }}
enabled_toolsets: [web]
max_agent_turns: 15
default_result_size_chars: 20000
max_reward: 1
rewards:
  - name: correct
    judge: "Score 10 if the final answer agrees with this one, and 0 if it does not: {{ answer }}"
    fallback: "{{ answer }}"
    weight: 0.6
  - { tool_used: [web_search, web_extract], weight: 0.2 }
  - { efficiency: 5, weight: 0.2 }
  - { cites: 2, weight: 0.1 }
train: { max_tokens: 1024, group_size: 4 }
