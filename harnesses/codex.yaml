description: OpenAI's Codex CLI.
type: program
install:
  conda: [nodejs=22]
  npm: ["@openai/codex@0.169.0"]
probe: "bash -c : && {{ root }}/bin/node --version"
script: scripts/codex_catalog.js
command: |
  set -e
  # Node looks for OpenSSL's settings where it was installed, which only root may be able to enter.
  node() { {{ root }}/bin/node --openssl-config=/dev/null "$@"; }
  codex() { node {{ root }}/node_modules/@openai/codex/bin/codex.js "$@"; }
  codex debug models --bundled |
    node {{ script }} {{ model }} {{ context_window }} > {{ home }}/models.json
  {% if skills_dir %}
  mkdir -p {{ home }}/skills && cp -R {{ skills_dir }}/. {{ home }}/skills
  {% endif %}
  codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \
    --output-last-message {{ reply_file }} - < {{ prompt_file }}
resume:
  # With --last it would take up a subagent's thread. The main one is the first that it printed.
  replace:
    codex exec: >-
      codex exec resume "$(grep -m 1 '^{"type":"thread.started"' {{ output_file }} | cut -d '"' -f 8)"
  lag_sec: 0.1
files:
  config.toml: |
    model = {{ model | tojson }}
    model_provider = "gateway"
    model_reasoning_effort = "{{ effort }}"
    model_catalog_json = "{{ home }}/models.json"
    web_search = "disabled"
    check_for_update_on_startup = false
    analytics.enabled = false

    [model_providers.gateway]
    name = "evalkit"
    base_url = "{{ url }}/v1"
    env_key = "GATEWAY_TOKEN"
    wire_api = "responses"
    stream_idle_timeout_ms = 86400000
    {% for name, server in mcp_servers.items() %}

    [mcp_servers.{{ name | tojson }}]
    required = true
    {% if server.type == "stdio" %}
    command = {{ server.command | tojson }}
    args = {{ server.args | tojson }}
    {% else %}
    url = {{ server.url | tojson }}
    {% for header, value in server.headers.items() %}
    http_headers.{{ header | tojson }} = {{ value | tojson }}
    {% endfor %}
    {% endif %}
    {% endfor %}
mcp: [stdio, streamable-http]
logs: [sessions]
variables:
  CODEX_HOME: "{{ home }}"
  GATEWAY_TOKEN: "{{ token }}"
