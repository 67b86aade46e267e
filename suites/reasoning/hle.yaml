name: HLE-Full
description: Humanity's Last Exam. Expert questions, some with an image, judged against the answer.
data:
  hub: cais/hle
  split: test
  revision: 5a81a4c7271a2a2a312b9a690f0c2fde837e4c29
  id: id
  group: category
  tasks: 2500
  size: 274 MB
  access: Accept the terms on the hub's page for cais/hle, and set HF_TOKEN.
confidential: true
system: >-
  Reply in three labelled parts. "Explanation:" gives your reasons, "Answer:" your final answer, and
  "Confidence:" how sure you are of it, as a percentage.
prompt: "{{ question }}"
images: "{{ image }}"
images_first: false
text_subset: true
target: "{{ answer }}"
grader:
  type: judge
  judge: o3-mini-2025-01-31
  confidence: true
  rules: A number may be off by a small margin.
retired_judges:
  o3-mini-2025-01-31: {date: 2026-10-23, successor: gpt-5.6-sol}
official:
  texts:
    system:
      git: https://github.com/centerforaisafety/hle
      revision: 26dca2e253b405105b4c3d8c2f5af06f86f90c66
      file: hle_eval/run_model_predictions.py
      name: SYSTEM_PROMPT
    judge:
      git: https://github.com/centerforaisafety/hle
      revision: 26dca2e253b405105b4c3d8c2f5af06f86f90c66
      file: hle_eval/run_judge_results.py
      name: JUDGE_PROMPT
  system: "{{ official.system }}"
  grader:
    prompt: "{{ official.judge.format(question=question, response=reply, correct_answer=target) }}"
    verdict: yes-no
quick: 20
