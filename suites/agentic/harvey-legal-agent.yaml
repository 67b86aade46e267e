name: Harvey Legal Agent
description: Legal work products from a matter's documents. Every criterion must be met.
data:
  git: https://github.com/harveyai/harvey-labs
  revision: 1da4750171bc5a534960b3d82d15ba7fd2cf653f  # v1.0
  path: tasks
  id: id
  group: area
  tasks: 1251
reader: {type: harvey, without: [contracts, diligence, firm-knowledge]}
harness: {name: stirrup, options: {max_turns: 200, command_timeout: 1200}}
sandbox: {build: ../../images/office, memory_mb: 4096}
prompt: |-
  {{ instructions }}

  The matter's documents are in /app/documents. Save your work in /app/output
  {%- if deliverables %}, under exactly these names: {{ deliverables | join(", ") }}{% endif %}.
files: {documents: "{{ documents }}"}
grader:
  type: harvey
  criteria: "{{ criteria | map(attribute='match_criteria') }}"
  question: "{{ title }}"
  judge: claude-sonnet-4-6
  sampling: {temperature: 0}
takes_default_judge: true
official:
  texts:
    judge:
      git: https://github.com/harveyai/harvey-labs
      revision: f46ef86e4788545622db25dcffa3aebb7a139929
      file: evaluation/prompts/rubric_criterion.txt
  grader:
    prompt: >-
      {{ official.judge.format(
        task_description=question, agent_output=reply,
        criterion_title=criteria[criterion_index].title,
        match_criteria=criteria[criterion_index].match_criteria) }}
    verdict: pass-fail
metric: all-pass
beside: mean
quick: 2
deviations:
  - {setting: "agent's prompt", expected: "the card's, which is unpublished", actual: "evalkit's wording"}
  - {setting: revision, expected: "the card's, which is not stated", actual: "v1.0, without contracts and diligence"}
  - {setting: deliverables, expected: "read by the makers' converters, and a doubtful name matched by a model", actual: "read by pandoc and LibreOffice, and matched by name and kind"}
corrections:
  - changed: [reader, harness.options, official, grader, judges]
    attempts: commands were killed after 5 minutes
    grades: the judge had evalkit's prompt, until `evalkit regrade` is run
tested_on: >-
  It has been run on made-up tasks in Stirrup, with a port's copy of the official judge prompt.
