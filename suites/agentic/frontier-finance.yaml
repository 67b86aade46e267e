name: Frontier Finance
description: Research reports on markets, each as of its own date, judged against a rubric by a panel.
data:
  hub: samaya-ai/FrontierFinance
  path: frontier_finance_public.jsonl
  revision: 36afd6dc1cbb2c4512536daf917dc28b1225a720
  id: query_id
  tasks: 220
  access: Accept the terms on the hub's page for samaya-ai/FrontierFinance, and set HF_TOKEN.
confidential: true
harness: finance-agent
timeout: 3600
prompt: "{{ query }}"
grader:
  type: rubric
  criteria: "{{ rubrics | map(attribute='rubric_text') }}"
  question: "As of {{ query_date }}: {{ query }}"
  judge: claude-sonnet-4-6+gemini-3.1-pro-preview+gpt-5.4
  sampling: {temperature: 0}
  sampling_of: {gemini-3.1-pro-preview: {reasoning_effort: low}}
  if_judge_fails: drop
  batch: 30
  rules: A figure may be rounded more coarsely, or be in other units.
official:
  texts:
    system: &samaya
      git: https://github.com/samaya-ai/frontier-finance
      revision: 91e360e3f3803305aa70b373c7bc860fbf9d068e
      file: frontier_finance/prompts.py
      name: RubricPrompt.SYSTEM
    judge: {<<: *samaya, name: RubricPrompt._TEMPLATE}
  grader:
    system: "{{ official.system }}"
    prompt: |-
      {% set listed %}
      {% for text in batch %}{{ "\n\n" if not loop.first }}{{ (loop.index0 ~ ". " ~ text) | trim }}{% endfor %}
      {% endset %}
      {{ official.judge.format(
        query=query, query_date=query_date, generated_summary=reply, criteria=listed) }}
ungraded: excluded
quick: 2
deviations:
  - {setting: "a criterion that a judge passes over", expected: "counted as not met", actual: "asked for again"}
corrections:
  - changed: [official, grader]
    grades: the judges had evalkit's prompt, until `evalkit regrade` is run
    lifts: ["judges' prompt"]
tested_on: >-
  It has been run on made-up queries in the real runner, without its paid tools. Its panel has been
  run with stand-ins for the official prompts.
