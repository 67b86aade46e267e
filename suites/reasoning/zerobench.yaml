name: ZeroBench_main (avg@5 / pass@5)
description: One hundred very hard visual questions, matched exactly.
data:
  hub: jonathan-roberts1/zerobench
  split: zerobench
  revision: 8fcdfd9138c802cac52b774b36946e70f738f500
  id: question_id
  tasks: 100
  access: Accept the terms on the hub's page for jonathan-roberts1/zerobench, and set HF_TOKEN.
confidential: true
prompt: |-
  {{ question_text }}

  Reason it through, then put your final answer alone in curly braces, as in {42}.
images: "{{ question_images_decoded }}"
images_first: false
visual: true
target: "{{ question_answer }}"
grader: zerobench
official:
  texts:
    # The makers print it only in their README. This file has it as a constant.
    query:
      git: https://github.com/modelscope/evalscope
      revision: fde259d2a32ab8a4cdb3af44dc8b18f504f1e277
      file: evalscope/benchmarks/zerobench/zerobench_adapter.py
      name: PROMPT_TEMPLATE
  prompt: "{{ official.query.format(question=question_text) }}"
repeats: 5
metric: [avg@5, pass@5]
corrections:
  - {changed: [official, prompt], attempts: "the prompt was evalkit's"}
tested_on: >-
  It has been run on made-up tasks, with the official prompt.
