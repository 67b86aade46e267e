name: PerceptionBench
description: Short questions that test perception alone, with up to eight images each.
data:
  hub: moonshotai/PerceptionBench
  path: PerceptionBench.jsonl
  revision: 6ba8c3135c7675ad6a5c141536a86b9460c70960
  id: index
  group: error_category
  tasks: 3000
  size: 1.6 GB
prompt: "{{ problem }}"
images: "{{ image }}"
image_marks: '<\|image_(\d+)\|>'
images_first: false
visual: true
target: "{{ answer }}"
grader:
  type: judge
  judge: gpt-oss-120b
  sampling: {temperature: 0.3}
  question: "{{ problem }}"
  rules: Every part of the answer must be right, and numbers must agree to four significant digits.
official:
  texts:
    judge:
      git: https://github.com/MoonshotAI/PerceptionBench
      revision: ba032c06e9b6ee3679171ff6ba643b7a0cfebe2e
      file: eval/judge_prompt.txt
  grader:
    type: perceptionbench
    prompt: >-
      {{ official.judge
        | fill({"{problem}": question, "{assistant_answer}": reply, "{reference_answer}": target}) }}
    verdict: true-false
repeats: 4
quick: 20
corrections:
  - changed: [official, grader]
    grades: the judge had evalkit's prompt, until `evalkit regrade` is run
    lifts: ["judge's prompt"]
tested_on: >-
  It has been run on made-up tasks, with a stand-in for the official judge prompt.
