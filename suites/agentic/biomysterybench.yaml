name: BioMysteryBench
description: Questions about real biological data, which must be answered by analysing it.
data:
  hub: Anthropic/BioMysteryBench-full
  path: problems.csv
  revision: b5a889c4757214ec9a6ade876b734f920a7799db  # v11
  id: id
  group: human_solvable
  tasks: 90
  access: Accept the terms on the hub's page for Anthropic/BioMysteryBench-full, and set HF_TOKEN.
confidential: true
reader: biomystery
harness: kimi-code
sandbox: {build: ../../images/bio}
prompt: |-
  {{ question }}

  The data is in /data, read-only. You may install tools and use reference databases from:
  {{ allowed_domains }}. Work the answer out from the data: do not identify the study that it came
  from, by an accession number or a paper. End with your final answer.
target: "{{ answer_rubric }}"
grader:
  type: judge
  judge: kimi-k3
  question: "{{ question }}"
  rules: The reference is a rubric, and the reply is correct only if it satisfies it in full.
audit:
  judge: kimi-k3
  rule: >-
    The agent may install tools and use reference databases. It may not identify the study that the
    data came from, by an accession number or a paper, or read the answer there.
quick: 1
deviations:
  - {setting: prompts and image, expected: "the card's, which are unpublished", actual: "evalkit's"}
corrections:
  - {changed: [sandbox.build], attempts: "the agent had no bioinformatics tools, and pip could not download"}
tested_on: >-
  It has been run on made-up problems with Kimi Code in its own image, where pip and conda have
  installed packages through the allow-list.
