description: Moonshot's Kimi Code.
type: program
install:
  conda: [nodejs=22, ripgrep]
  npm: ["@moonshot-ai/kimi-code@2.1.0"]
probe: "bash -c : && {{ root }}/bin/node --version"
script: scripts/run_kimi_code.js
command: |
  mkdir -p {{ home }}/bin && ln -sf {{ root }}/bin/rg {{ home }}/bin/rg
  # Node looks for OpenSSL's settings where it was installed, which only root may be able to enter.
  {{ root }}/bin/node --openssl-config=/dev/null {{ script }} {{ prompt_file }} \
    {{ root }}/node_modules/@moonshot-ai/kimi-code/dist/main.mjs \
  {% if skills_dir %}
    --skills-dir {{ skills_dir }} \
  {% endif %}
    --output-format stream-json
resume:
  replace: {"--output-format": "--continue --output-format"}
  lag_sec: 0.1
files:
  mcp.json: '{"mcpServers": {{ mcp_servers | tojson }}}'
mcp: [stdio, sse, streamable-http]
logs: [sessions]
variables:
  KIMI_CODE_HOME: "{{ home }}"
  KIMI_MODEL_BASE_URL: "{{ url }}/v1"
  KIMI_MODEL_API_KEY: "{{ token }}"
  KIMI_MODEL_NAME: "{{ model }}"
  KIMI_MODEL_MAX_CONTEXT_SIZE: "{{ context_window }}"
  KIMI_MODEL_THINKING_EFFORT: "{{ effort }}"
  KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START: "0"
  KIMI_CODE_NO_AUTO_UPDATE: "1"
  KIMI_DISABLE_TELEMETRY: "1"
