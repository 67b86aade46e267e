name: GPQA-Diamond
description: Graduate science questions with four options, in a new order for each repeat.
data:
  url: https://openaipublic.blob.core.windows.net/simple-evals/gpqa_diamond.csv
  sha256: 41d1213cd7a4998605a26c2798500652572007161b3a92817ba46b35befcd305
  id: Record ID
  group: High-level domain
  tasks: 198
  digest: 3fd34339324149ee
confidential: true
shuffle: "{{ [correct_answer, incorrect_answer_1, incorrect_answer_2, incorrect_answer_3] }}"
prompt: |-
  {{ question }}

  {{ shuffled | lettered("{}) {}") }}

  Reason it through, then end with a line of the form "Answer: LETTER".
target: "{{ right_letter }}"
grader: {type: choice, options: "{{ shuffled }}"}
official:
  texts:
    query:
      git: https://github.com/openai/simple-evals
      revision: ee3b0318d8d1d9d72755a4120879be65f7c07e9e
      file: common.py
      name: QUERY_TEMPLATE_MULTICHOICE
  prompt: >-
    {{ official.query.format(
      Question=question, A=shuffled[0], B=shuffled[1], C=shuffled[2], D=shuffled[3]) }}
repeats: 4
quick: 20
tested: real data
tested_on: >-
  It has been run on the real file of 198 questions, with the official prompt.
