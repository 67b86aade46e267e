name: SWE Marathon v1.1
description: Software projects of two to ten hours. A trial passes only if every test does.
data:
  git: https://github.com/abundant-ai/swe-marathon
  revision: 1badb91b4b73c036c443ce3e1c2259257ea9036e
  path: tasks
  format: harbor
  tasks: 20
grader: {type: verifier, judge: claude-opus-4-7}
takes_default_judge: true
repeats: 8
metric: all-pass
quick: 1
needs: [docker, H100, A100]
deviations:
  - {setting: revision, expected: v1.1, actual: "commit 1badb91, not confirmed to be v1.1"}
  - {setting: "judge's computer", expected: "Anthropic's own tool", actual: "a function tool, in evalkit's wording"}
