name: OfficeQA Pro
description: Figures to work out from 697 scanned Treasury Bulletins, given only as page images.
data:
  hub: databricks/officeqa
  path: officeqa_pro.csv
  beside: [treasury_bulletin_pdfs/*]
  revision: 763a8366abf2a3605c381d53586d844dc60fa756
  id: uid
  tasks: 133
  size: 4 GB
  access: Accept the terms on the hub's page for databricks/officeqa, and set HF_TOKEN.
confidential: true
reader: {type: officeqa, folder: treasury_bulletin_pdfs, documents: 697}
harness: claude-code
sandbox: {build: ../../images/python, network: public, memory_mb: 4096}
prompt: |-
  {{ question }}

  The source documents are in /corpus: a folder for each, with an image of every page. Do not look
  for the answer to this question on the web, though you may look up outside figures that it needs.

  End with the answer alone, on one line and without working, as in <FINAL_ANSWER>12.5</FINAL_ANSWER>.
visual: true
target: "{{ answer }}"
grader: officeqa
audit: true
quick: 3
deviations:
  - {setting: prompt, expected: "the card's, which is unpublished", actual: "evalkit's wording"}
tested: real data
tested_on: >-
  It has been run on the 133 real questions with Claude Code, over the rendered pages of six real
  documents.
