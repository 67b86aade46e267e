extends: _runner.yaml
name: Agents' Last Exam (ALL)
description: Long professional tasks on real desktops, by the official runner. A task passes above 0.999.
harness: agents-last-exam
data: {listed_by: cat selected_tasks/full.txt, format: lines, id: id, tasks: 122}
metric: {type: threshold, above: 0.999}
beside: mean
needs: [data access, QEMU or Google Cloud, Windows GPU VMs]
deviations:
  - {setting: "runs that bypass requirements", expected: "zeroed, by an unpublished method", actual: "not audited"}
  - {setting: "judge's model and sampling", expected: "the runner's (gpt-5.4)", actual: "the default judge's"}
  - {setting: "attempts when the runner fails", expected: "up to three of its own", actual: "one for each try"}
tested: made-up data
tested_on: >-
  One made-up task ran through the makers' runner at 6b7f1b9 with Kimi Code 0.27.0, a scripted model
  and a stand-in for the VM. The pin's Kimi Code launcher, list of keys and password step were
  copied into that runner, and the pin itself has not been run. One real result was read.
