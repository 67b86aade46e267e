extends: agents-last-exam.yaml
name: Agents' Last Exam (CLI)
description: The 86 tasks of Agents' Last Exam that run on Linux.
data: {listed_by: cat selected_tasks/ale_cli.txt, format: lines, id: id, tasks: 86}
needs: [data access, QEMU or Google Cloud]
