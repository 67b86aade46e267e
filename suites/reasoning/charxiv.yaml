name: CharXiv (RQ)
description: Reasoning questions about charts from arXiv papers.
data:
  hub: princeton-nlp/CharXiv
  split: validation
  revision: f441eb632fc62f6f777830a0f47619e6e86459b0
  id: figure_path
  group: reasoning_a_type
  tasks: 1000
prompt: |-
  {{ reasoning_q }}
  {% if reasoning_a_type | int == 4 %}
  Give a number with {{ reasoning_a.partition(".")[2] | length }} decimal places.
  {% else %}
  Answer briefly, in the chart's own words and numbers where it has them.
  {% endif %}
images: "{{ image }}"
images_first: false
visual: true
target: "{{ reasoning_a }}"
grader:
  type: judge
  judge: gpt-4o-2024-05-13
  sampling: {temperature: 0}
  question: "{{ reasoning_q }}"
  rules: Numbers must be equal in value.
retired_judges:
  gpt-4o-2024-05-13: {date: 2026-10-23, successor: gpt-5.6-sol}
official:
  texts:
    ask: &charxiv
      git: https://github.com/princeton-nlp/CharXiv
      revision: 7ebe88f78dee387691551f071abcb2b9e1a8025b
      file: src/constants.py
      name: REASONING_RESP_INST
    preamble: {<<: *charxiv, name: REASONING_GRADING_PREFIX}
    rules: {<<: *charxiv, name: REASONING_GRADING_INST}
    whole: {<<: *charxiv, file: src/reasoning_utils.py, name: null, containing: exact integer}
    places: {<<: *charxiv, file: src/reasoning_utils.py, name: null, containing: decimal places}
  prompt: >-
    {{ official.ask[reasoning_a_type | int].format(
      reasoning_q,
      official.places.format(reasoning_a.split(".")[1] | length) if "." in reasoning_a
      else official.whole) }}
  grader:
    prompt: >-
      {{ official.preamble ~ official.rules[reasoning_a_type | int]
        | fill({"<|question|>": question, "<|ground_truth|>": target, "<|response|>": reply}) }}
    verdict: score
repeats: 4
quick: 20
tested: real data
tested_on: >-
  It has been run on the 1,000 real questions, with the official prompts and stand-in charts.
