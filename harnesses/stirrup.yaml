description: Artificial Analysis's Stirrup, with its shell and image tools.
type: program
install:
  conda: [python=3.12, pip]
  pip: ["stirrup[mcp]==0.2.1", "mcp<2"]
probe: "bash -c : && {{ root }}/bin/python --version"
script: scripts/run_stirrup.py
command: "{{ root }}/bin/python -I {{ script }} {{ settings_file }}"
takes_system: true
mcp: [stdio, sse, streamable-http]
options: {max_turns: 500}
