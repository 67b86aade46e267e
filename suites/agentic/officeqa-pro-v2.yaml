extends: officeqa-pro.yaml
name: OfficeQA Pro v2
description: Figures to work out from 1,435 scanned government reports, given only as page images.
data:
  hub: databricks/officeqa-pro-v2
  path: officeqa_pro_v2.csv
  beside: [pdfs/*]
  revision: 65a2b315780417bc50d7bfe6e5bdb904e63fda65
  id: uid
  tasks: 90
  size: 13.3 GB
  access: Accept the terms on the hub's page for databricks/officeqa-pro-v2, and set HF_TOKEN.
reader: {type: officeqa, folder: pdfs, documents: 1435}
tested: made-up data
tested_on: It has been run on made-up tasks. Its reader and grader have been run on the real tasks of OfficeQA Pro.
