description: Zapier's AutomationBench runner, with its API toolset.
type: runner
source: https://github.com/zapier/AutomationBench
version: 6d210543b7a046f0f451c828cd2dadef774276eb  # 1.0.6
programs: [uv]
variables: {GATEWAY_TOKEN: "{{ token }}"}
command: |
  uv run auto-bench --model {{ model }} --base-url {{ url }}/v1 --api-key-var GATEWAY_TOKEN \
    --api chat_completions --toolset api --max-steps 50 --tasks {{ task }} \
    --export-json {{ output }}/results.json
checks:
  - run: uv run auto-bench --help
    prints: [--model, --base-url, --api-key-var, --api, --toolset, --max-steps, --tasks, --export-json]
    otherwise: >-
      `auto-bench` does not start, or takes other flags. Check its version, and run `uv sync` in
      {{ folder }}.
results:
  files: "*.json"
  model: "{{ [file.meta.model, file.meta.get('reasoning_effort')] | select | join(' ') }}"
  each: "{{ result.tasks | selectattr('name', 'eq', task) }}"
  # It gives a score to a task that was cut off, which its own full runs then redo.
  error: >-
    {{ 'it lists the task as aborted'
      if stop == 'done' and task in file.get('summary', {}).get('aborted_tasks', []) else '' }}
  score: "{{ result.score }}"
