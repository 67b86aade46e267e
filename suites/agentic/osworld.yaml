extends: _runner.yaml
name: OSWorld V2.1
description: Desktop tasks by screenshot and mouse, by the official runner. The score is the mean partial credit.
harness: osworld
data:
  listed_by: >-
    python3 -c "import json; groups = json.load(open('evaluation_examples/test_v2.json'));
    [print(f'{group}/{id}') for group in groups for id in groups[group]]"
  format: lines
  id: id
  tasks: 108
beside: all-pass
needs: [data access, KVM or AWS, its web sites and GitLab]
deviations:
  - {setting: "agent's settings", expected: "the card's unpublished ones", actual: "the script's defaults"}
  - {setting: "model and sampling of the judge and the simulated user", expected: "the runner's", actual: "the default judge's"}
tested_on: >-
  Only a stand-in for the runner, and made-up result files. Its variables are known from third
  parties, and the name of its Kimi script only from OSWorld's first version.
