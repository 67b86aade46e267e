name: APEX-Agents
description: Banking, consulting and law tasks in simulated workplaces. Every criterion must be met.
data:
  hub: mercor/apex-agents-v1.1
  path: tasks
  beside: [environment/*, worlds/*]
  revision: 695dac5bf1388816f97be9eaf882ef01de79d574
  format: harbor
  tasks: 240
  access: Accept the terms on the hub's page for mercor/apex-agents-v1.1, and set HF_TOKEN.
reader: apex
harness: {name: tool-loop, max_steps: 100, mcp_timeout: 60, mcp_output_lines: 200, mcp_output_limit: 32768}
tools: []
system: >-
  Complete the task by yourself with the tools, and commit to one answer. You have no internet.
  Files lie under / for every tool but code_exec, which finds them under /filesystem.
official:
  texts:
    systems:
      git: https://github.com/Mercor-Intelligence/apex_loop_truncated_tools_agent
      revision: 1ec75805084ca5b8aff1d6411e9e3cef03a46947
      file: apex_loop_truncated_tools_agent/apex_loop_truncated_tools_agent.py
      name: _AGENT_SYSTEM_PROMPTS
  system: "{{ official.systems.loop_truncated_tools_agent }}"
grader: {type: apex, judge: deepseek-v4-flash-0731}
takes_default_judge: true
retired_judges:
  deepseek-v4-flash-0731: {date: 2026-09-25, successor: DeepSeek-V4.1-Flash-1017}
metric: all-pass
beside: mean
quick: 2
needs: [docker, judge, its images from environment/load_images.sh]
deviations:
  - {setting: agent, expected: "Mercor's tool loop, which drops a reply after ten minutes", actual: "evalkit's, with its prompt and its other limits"}
corrections:
  - {changed: [system, official, reader, harness, grader], attempts: "the agent lacked the makers' prompt and limits"}
tested_on: >-
  It has been run on a made-up task and world with the real tasks' layout, which the makers'
  grading program has graded.
