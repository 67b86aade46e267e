description: Anthropic's Claude Code, the agent of most of the card's rows.
type: program
install:
  conda: [nodejs=22, procps-ng, curl]
  npm: ["@anthropic-ai/claude-code@2.1.358"]
probe: >-
  bash -c : && {{ root }}/node_modules/@anthropic-ai/claude-code-linux-*/claude --version
command: |
  mkdir -p {{ home }}/skills
  cp -R ~/.claude/skills/. {{ home }}/skills 2>/dev/null
  {% if skills_dir %}
  cp -R {{ skills_dir }}/. {{ home }}/skills
  {% endif %}
  {{ root }}/node_modules/@anthropic-ai/claude-code-linux-*/claude --print --verbose \
    --output-format stream-json --permission-mode bypassPermissions \
    --disallowedTools WebSearch{{ "" if is_online else ",WebFetch" }} --mcp-config {{ home }}/mcp.json \
  {% if system %}
    --append-system-prompt-file {{ home }}/system.md \
  {% endif %}
    < {{ prompt_file }}
resume:
  replace: {"claude --print": "claude --continue --print"}
  # Its shell would start in the task's folder again. It runs CLAUDE_ENV_FILE before each command,
  # so the first one is led to the folder that the session names last.
  prepare: |
    [ -e {{ home }}/last-folder ] ||
      grep -ho '"cwd":"[^"]*"' {{ home }}/projects/*/*.jsonl | tail -n 1 | cut -d '"' -f 4 > {{ home }}/last-folder
    {
      cat "${CLAUDE_ENV_FILE:-/dev/null}"
      echo
      echo 'if [ -e {{ home }}/last-folder ]; then cd "$(cat {{ home }}/last-folder)"; rm {{ home }}/last-folder; fi 2>/dev/null || true'
    } > {{ home }}/before-command.sh
    export CLAUDE_ENV_FILE={{ home }}/before-command.sh
  hide: ["# Environment update"]  # It would say that the folder has changed.
  lag_sec: 0.3  # It writes its session out every 0.1 s.
files:
  system.md: "{{ system }}"
  mcp.json: '{"mcpServers": {{ mcp_servers | tojson }}}'
# Harbor installs procps, curl, Node and npm beside Claude Code.
provides:
  ps: "{{ root }}/bin/ps"
  pgrep: "{{ root }}/bin/pgrep"
  pkill: "{{ root }}/bin/pkill"
  free: "{{ root }}/bin/free"
  top: "{{ root }}/bin/top"
  uptime: "{{ root }}/bin/uptime"
  vmstat: "{{ root }}/bin/vmstat"
  pmap: "{{ root }}/bin/pmap"
  watch: "{{ root }}/bin/watch"
  # These look for certificates and settings in the folder where they were installed.
  curl: env CURL_CA_BUNDLE="${CURL_CA_BUNDLE:-{{ root }}/ssl/cacert.pem}" {{ root }}/bin/curl
  node: >-
    env NODE_EXTRA_CA_CERTS="${NODE_EXTRA_CA_CERTS:-{{ root }}/ssl/cacert.pem}"
    {{ root }}/bin/node --openssl-config=/dev/null
  npm: env npm_config_prefix="${npm_config_prefix:-/usr/local}" node {{ root }}/bin/npm
  npx: env npm_config_prefix="${npm_config_prefix:-/usr/local}" node {{ root }}/bin/npx
lacks_online: [WebSearch]  # It runs on Anthropic's servers.
output: claude-code.txt
takes_system: true
mcp: [stdio, sse, streamable-http]
logs: [projects]
variables:
  ANTHROPIC_BASE_URL: "{{ url }}"
  ANTHROPIC_AUTH_TOKEN: "{{ token }}"
  ANTHROPIC_API_KEY: ""
  CLAUDE_CONFIG_DIR: "{{ home }}"
  IS_SANDBOX: "1"  # or it refuses to run as root

  ANTHROPIC_MODEL: "{{ model }}"
  ANTHROPIC_DEFAULT_HAIKU_MODEL: "{{ model }}"
  ANTHROPIC_DEFAULT_SONNET_MODEL: "{{ model }}"
  ANTHROPIC_DEFAULT_OPUS_MODEL: "{{ model }}"
  ANTHROPIC_DEFAULT_FABLE_MODEL: "{{ model }}"
  CLAUDE_CODE_SUBAGENT_MODEL: "{{ model }}"
  CLAUDE_CODE_EFFORT_LEVEL: "{{ effort }}"
  CLAUDE_CODE_MAX_CONTEXT_TOKENS: "{{ context_window }}"
  CLAUDE_CODE_MAX_OUTPUT_TOKENS: "{{ max_tokens }}"

  # A day: evalkit's client decides when a call has failed.
  API_TIMEOUT_MS: "86400000"
  CLAUDE_STREAM_IDLE_TIMEOUT_MS: "86400000"
  CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK: "1"

  MCP_CONNECTION_NONBLOCKING: "false"  # or the first request lacks the task's tools
  ENABLE_TOOL_SEARCH: "false"
  CLAUDE_CODE_ATTRIBUTION_HEADER: "0"
  CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
  DISABLE_AUTOUPDATER: "1"
  DISABLE_TELEMETRY: "1"
