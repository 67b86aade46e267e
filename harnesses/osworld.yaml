description: OSWorld V2's runner, with its Kimi agent.
type: runner
source: https://github.com/xlang-ai/OSWorld-V2
version: 3d778a3
at_once: 4
judges: {judge: default, user: default}
options: {script: scripts/python/run_multienv_kimi_k3.py, provider: docker}
# Its graders give zero, and no error, where one of these programs or variables is missing.
programs: [uv, convert, ffmpeg, ffprobe, tesseract]
reads: [WEBSITE_HOST_SUFFIX, OSWORLD_FILE_BASE_URL, GITLAB_URL, GITLAB_PRIVATE_TOKEN]
secret_file: .env
# The agent types the sites' addresses, and the password of its VM.
public: [WEBSITE_HOST_SUFFIX, OSWORLD_FILE_BASE_URL, GITLAB_URL, "*CLIENT_PASSWORD"]
variables:
  KIMI_API_KEY: "{{ token }}"
  OSWORLD_EVAL_MODEL_PROVIDER: openai_compatible
  OSWORLD_EVAL_MODEL_NAME: "{{ judges.judge.model }}"
  OSWORLD_EVAL_MODEL_BASE_URL: "{{ url }}/v1"
  OSWORLD_EVAL_MODEL_API_KEY: "{{ judges.judge.token }}"
  OSWORLD_USER_SIM_PROVIDER: openai_compatible
  OSWORLD_USER_SIM_MODEL: "{{ judges.user.model }}"
  OSWORLD_USER_SIM_BASE_URL: "{{ url }}/v1"
  OSWORLD_USER_SIM_API_KEY: "{{ judges.user.token }}"
  # A grader skips its video judge, and a fifth of the task's marks, unless this key is set.
  OPENAI_API_KEY: "{{ judges.judge.token }}"
  OPENAI_BASE_URL: "{{ url }}/v1"
files:
  tasks.json: "{{ {task.split('/')[0]: [task.split('/')[1]]} | tojson }}"
command: |
  uv run python {{ options.script }} --model {{ model }} --base_url {{ url }}/v1 \
    --test_all_meta_path {{ scratch }}/tasks.json --provider_name {{ options.provider }} \
    --max_steps 500 --num_envs 1 --result_dir {{ output }}
checks:
  - run: uv run python {{ options.script }} --help
    prints: [--model, --base_url, --test_all_meta_path, --provider_name, --max_steps, --num_envs, --result_dir]
    otherwise: >-
      its script {{ options.script }} is absent, does not start, or takes other flags. Name that of
      your agent in `runners.osworld.options.script`.
  - run: ls evaluation_examples/task_class/task_*.py
    otherwise: its gated tasks are absent. Run its scripts/tools/download_osworld_v2_tasks.py.
  - run: '[[ $OSWORLD_FILE_BASE_URL == *://* ]] || ls "$OSWORLD_FILE_BASE_URL"/*'
    otherwise: >-
      OSWORLD_FILE_BASE_URL names no folder of assets. Set it to the one that its
      scripts/tools/download_osworld_v2_assets.py fills.
  - run: command -v freecadcmd FreeCADCmd freecad
    otherwise: its graders need FreeCAD on this host. Install it.
  - run: "[ {{ options.provider }} != docker ] || { ls /dev/kvm && docker version; }"
    otherwise: >-
      its VMs need /dev/kvm and Docker. Provide them, or name another provider in
      `runners.osworld.options.provider`.
results:
  files: "*/{{ task }}/result.txt"
  # A name such as `moonshotai/Kimi-K3` makes two folders.
  model: >-
    {{ ('/' ~ folders[:-2] | join('/')).rsplit('/screenshot/', 1)[1]
      if 'screenshot' in folders[-5:-3] else folders[-3:-2] | join }}
  score: "{{ result }}"
