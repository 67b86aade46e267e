name: BrowseComp
description: Facts that take long searches of the web to find.
data:
  url: https://openaipublic.blob.core.windows.net/simple-evals/browse_comp_test_set.csv
  sha256: 7b24471cd5b3eb2a46830a14802b5c029ea62f488ff75a0f88af7923d1454abf
  group: problem_topic
  tasks: 1266
confidential: true
reader: browsecomp
harness: {name: tool-loop, max_steps: 500, compact_at: 200000, force_answer: true}
tools:
  - type: web_search
    blocked: &answers [huggingface.co, hf.co, hf-mirror.com, browsecomp, browse_comp, browse-comp]
  - {type: web_fetch, blocked: *answers}
sampling: {top_p: 1.0}
prompt: |-
  {{ problem }}

  Reply in three labelled parts. "Explanation:" gives your reasons, "Answer:" your short final
  answer, and "Confidence:" how sure you are of it, as a percentage.
target: "{{ answer }}"
grader: {type: judge, judge: gpt-4.1-2025-04-14, question: "{{ problem }}"}
retired_judges:
  gpt-4.1-2025-04-14: {date: 2027-01-14, successor: gpt-5.6-sol}
official:
  texts:
    query: &simple-evals
      git: https://github.com/openai/simple-evals
      revision: ee3b0318d8d1d9d72755a4120879be65f7c07e9e
      file: browsecomp_eval.py
      name: QUERY_TEMPLATE
    judge: {<<: *simple-evals, name: GRADER_TEMPLATE}
  prompt: "{{ official.query.format(Question=problem) }}"
  grader:
    prompt: "{{ official.judge.format(question=question, response=reply, correct_answer=target) }}"
    verdict: yes-no
quick: 3
