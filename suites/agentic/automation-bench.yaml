extends: _runner.yaml
name: Automation Bench-AA
description: Business workflows over simulated apps. The card's tasks and metric are private.
harness: automation-bench
data:
  # Versions before 1.0.6 have the name beside `info`, not in it.
  listed_by: |
    uv run python - <<'END'
    import json
    from automationbench.domains import get_domain_dataset
    for domain in "sales marketing operations support finance hr".split():
        for task in get_domain_dataset(domain):
            info = json.loads(task["info"]) if isinstance(task["info"], str) else task["info"]
            print(info.get("task_name") or task["task"])
    END
  format: lines
  id: id
  tasks: 600
beside: all-pass
stand_in: Zapier's 600 public tasks, with its partial credit
tested: real data
tested_on: >-
  Four real exports of version 1.0.5 give their published means and pass rates. The runner itself
  has not been started: its flags and task names were read in a fork of it.
