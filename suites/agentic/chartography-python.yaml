extends: _python.yaml
name: ChartoGraphy w/ python
description: Professional questions about hard charts, with the chart in an IPython kernel.
data:
  hub: surgeai/chartography
  path: data.parquet
  beside: ["*.png", "*.jpg", "*.jpeg", "*.webp"]
  revision: a0156216330b52452b1da68b58ffcc0a53be3984
  id: task_id
  group: domain_combined
  tasks: 100
  access: Its makers give access by arrangement. Ask Surge AI for the table and its charts.
prompt: "{{ prompt }}"
images: "{{ chart_path }}"
images_first: false
files: {./: "{{ chart_path }}"}
visual: true
target: "{{ golden_answer }}"
grader:
  type: judge
  judge: gemini-3.5-flash
  rules: Every part must be right. Where the reference gives a range, its ends count as inside.
official:
  texts:
    judge:
      git: https://github.com/surge-ai/chartography
      revision: 3f1bf837232d3918c2cc35c6e2418c9e70d2a57b
      file: src/chartography/scorer.py
      name: JUDGE_PROMPT_TEMPLATE
  grader:
    prompt: |-
      {% set marks = [
        "{{ rubric.response_generation_prompt }}", "{{ rubric.response_to_grade }}",
        "{{ rubric.all_criteria }}"] %}
      {{ official.judge | fill({marks[0]: question, marks[1]: reply, marks[2]: target}) }}
    verdict: scores
repeats: 5
ungraded: excluded
corrections:
  - changed: [official, grader]
    grades: the judge had evalkit's prompt, until `evalkit regrade` is run
    lifts: ["judge's prompt"]
tested_on: >-
  It has been run on made-up tasks in the real kernel, with a stand-in for the official judge
  prompt.
