extends: _deliverables.yaml
name: GDPval-AA v2.1 (Elo-score)
description: Deliverables from 44 occupations, rated against other runs' by `evalkit arena`.
data:
  hub: openai/gdpval
  path: data/train-00000-of-00001.parquet
  beside: [reference_files/*]
  revision: 11e7900cdcac61bc4daf59e65feb238acda98fbf
  id: task_id
  group: sector
  tasks: 220
harness: {name: stirrup, options: {max_turns: 250, command_timeout: 600}}
files: {input/: "{{ reference_files }}"}
stand_in: a local Elo on GDPval's public tasks
deviations:
  - {setting: tools, expected: "a shell and the web", actual: "a shell, offline"}
  - {setting: prompt, expected: "Artificial Analysis's, which is in no file of code", actual: "evalkit's wording"}
corrections:
  - {changed: [harness.options], attempts: "commands were killed after 5 minutes"}
tested: real data
tested_on: >-
  It has been run on five real tasks in Stirrup, with stand-ins for their files. The arena has
  rated only made-up tasks.
