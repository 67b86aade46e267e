# A benchmark of your own. Replace the examples in questions.jsonl with what your users ask.
name: Our questions
data: {path: questions.jsonl, id: id}
prompt: |-
  {{ question }}

  End with a line of the form "Answer: NUMBER".
target: "{{ answer }}"
grader: {type: numeric}
# confidential: true    # keeps the questions and the replies out of the viewer
