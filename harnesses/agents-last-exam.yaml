description: The runner of Agents' Last Exam, with Kimi Code in its VMs.
type: runner
source: https://github.com/rdi-berkeley/agents-last-exam
version: f7a9cdc
calls_from_containers: true
has_time_limit: true
at_once: 4
judges: {judge: default}
options: {environment: configs/environments/qemu.yaml}
programs: [uv]
# It first asks for the password when it grades, after the agent's five hours.
reads: [ALE_REFERENCE_ARCHIVE_PASSWORD]
secret_file: secret/.env
# It copies providers' keys into the VM, where the agent can read them.
withheld: ["*_API_KEY", ANTHROPIC_*, ANTIGRAVITY_*, CURSOR_*]
variables:
  # Only a fixed list of names reaches the agent, and this is one of them.
  MOONSHOT_API_KEY: "{{ token }}"
  JUDGE_BASE_URL: "{{ url }}/v1"
  JUDGE_API_KEY: "{{ judges.judge.token }}"
  JUDGE_MODEL: "{{ judges.judge.model }}"
  # The files of secret/eval_time would outrank those three, and send the judge past the gateway.
  AGENTHLE_EVAL_CREDENTIALS_DIR: "{{ scratch }}"
files:
  agent.yaml: |
    harness: kimi_code
    model: {{ model | tojson }}
    config:
      base_url: {{ url }}/v1
      api_key_env: MOONSHOT_API_KEY
      provider_type: kimi
      max_context_size: {{ context_window }}
      thinking_effort: {{ effort }}
  tasks.txt: "{{ task }}"
  experiment.yaml: |
    name: evalkit
    agents: [agent.yaml]
    environment: {{ (options.environment if options.environment[0] in "/~" else folder ~ "/" ~ options.environment) | tojson }}
    tasks: tasks.txt
    output: {root: {{ output | tojson }} }
    concurrency: 1
    wall_time_s: 18000
# Without the flag it makes up to three attempts, which evalkit would neither see nor footnote.
command: uv run python -m ale_run run {{ scratch }}/experiment.yaml --disable-resume
python_startup: scripts/cancel_on_signal.py
checks:
  - run: uv run python -m ale_run run {{ scratch }}/experiment.yaml --disable-resume --dry-run
    otherwise: >-
      its runner does not accept the experiment. Check its version, {{ options.environment }}, and
      the variables that this reads from secret/.env.
  - run: |
      uv run python -c "from ale_run.orchestration import factory, lifecycle
      print(*factory.AGENT_REGISTRY, *lifecycle._collect_env_passthrough())"
    prints: [kimi_code, MOONSHOT_API_KEY]
    otherwise: its runner would not start Kimi Code with the gateway's token. Check its version.
  - run: uv run python -m ale_run.orchestration.host_preflight --task-list {{ tasks_file }}
    otherwise: >-
      its graders lack something on this host. Run `bash env/install_host_deps.sh` and
      `uv sync --all-packages --locked` in {{ folder }}.
  - run: |
      if uv run python -m ale_run run {{ scratch }}/experiment.yaml --dry-run | grep '^environment:.*qemu' >/dev/null
      then ls /dev/kvm && docker info --format '{{ '{{' }}.ID}}'
      fi
    otherwise: >-
      its QEMU VMs need /dev/kvm and Docker. Provide them, or name another provider's file in
      `runners.agents-last-exam.options.environment`.
  - run: |
      uv run python - {{ scratch }}/experiment.yaml {{ tasks_file }} <<'END'
      import json, pathlib, sys
      from ale_run.orchestration.config_loader import load_experiment
      environment = load_experiment(sys.argv[1]).environment
      for task in pathlib.Path(sys.argv[2]).read_text().split():
          card = json.loads(pathlib.Path("tasks", task, "task_card.json").read_bytes())
          snapshot = (card.get("vm") or card).get("snapshot") or card.get("vm_category")
          if not (environment.default_kind or snapshot in environment.snapshot_kind):
              print(task)
      END
    lists_tasks: true
    otherwise: "{{ options.environment }} has no VM of the kind that it needs, such as one with a GPU"
results:
  # Later variants are other tasks.
  files: "*/{{ task | replace('/', '__') }}/v0/*eval_result.json"
  # The agent's own files may have that name too, and macOS adds a `._` file for each that it packs.
  ignored: ["*/v0/*/output/*", "*/v0/*/origin_log/*", "*/._*"]
  model: "{{ (folders | join('/') ~ '/').rsplit('/v0/', 1)[0].split('/')[-3:-1] | join('/') }}"
  # It scores a run whose agent crashed too, and then redoes it when it resumes.
  error: >-
    {{ (result.get('error') or (beside('run.json') or {}).get('termination', {}).get('error') or 'it gave no score')
      if result.score is none
      else 'its agent failed' if stop == 'done' and (beside('run.json') or {}).get('status') == 'failed'
      else '' }}
  score: "{{ result.score }}"
