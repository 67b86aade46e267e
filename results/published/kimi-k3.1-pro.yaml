# Scores as Moonshot AI's model card prints them. A source is given where its footnotes name one.
title: Kimi K3.1 Pro model card
models:
  - {name: Kimi K3.1 Pro, effort: max}
  - {name: Claude Fable 5.1, effort: "max, w/ fallback"}
  - {name: GPT-6 Astra, effort: "max, w/ fallback"}
  - {name: Claude Opus 5.5, effort: "max, w/ fallback"}
  - {name: DeepSeek-V4.1-Flash-1017, effort: max}
  - {name: GLM-5.3, effort: max}
sections:
  - title: Coding
    rows:
      - id: terminal-bench
        name: Terminal-Bench 4.0
        scores:
          Kimi K3.1 Pro: {score: 65.7, source: Run with Claude Code}
          Claude Fable 5.1: {score: 57.9, source: Highest of the maker's blog and the official leaderboard}
          GPT-6 Astra: {score: 58.2, source: Highest of the maker's blog and the official leaderboard}
          Claude Opus 5.5: {score: 66.4, source: Highest of the maker's blog and the official leaderboard}
          DeepSeek-V4.1-Flash-1017: {score: 42.3, source: DeepSeek's release blog}
          GLM-5.3: {score: 41.8, source: Highest of the maker's blog and the official leaderboard}
      - id: terminal-bench-science
        name: Terminal-Bench-Science 0.1
        scores:
          Kimi K3.1 Pro: {score: 38.1, source: Run with Claude Code}
          Claude Fable 5.1: {score: 40.0, source: Official leaderboard}
          GPT-6 Astra: {score: 68.1, source: Official leaderboard}
          Claude Opus 5.5: {score: 63.3, source: Official leaderboard}
          DeepSeek-V4.1-Flash-1017: {score: 15.7, source: "Official leaderboard, for the older V4.1-Flash; Moonshot measured 9.3 for this model"}
          GLM-5.3: {score: 8.1, source: Official leaderboard}
      - id: swe-marathon
        name: SWE Marathon v1.1
        scores:
          Kimi K3.1 Pro: {score: 51.7, source: Run with Claude Code}
          Claude Fable 5.1: {score: 45.6, source: Official leaderboard}
          GPT-6 Astra: {score: 42.5, source: Official leaderboard}
          Claude Opus 5.5: {score: 46.3, source: Official leaderboard}
          DeepSeek-V4.1-Flash-1017: {score: 40.0, source: Run with Claude Code}
          GLM-5.3: {score: 42.5, source: Official leaderboard}
      - id: benchcad
        name: BenchCAD w/o tools
        scores:
          Kimi K3.1 Pro: {score: 72.8, source: "One shot on 1,000 sampled cases"}
          Claude Fable 5.1: {score: 60.6, source: Opus 5.5 system card}
          Claude Opus 5.5: {score: 73.0, source: Opus 5.5 system card}
          DeepSeek-V4.1-Flash-1017: {score: 41.2, source: "One shot on 1,000 sampled cases"}
      - id: benchcad-tools
        name: BenchCAD w/ tools
        scores:
          Kimi K3.1 Pro: {score: 92.7, source: "Run with Claude Code on 1,000 sampled cases"}
          Claude Fable 5.1: {score: 92.6, source: Opus 5.5 system card}
          GPT-6 Astra: {score: 95.9, source: The model's official report}
          Claude Opus 5.5: {score: 96.2, source: Opus 5.5 system card}
          DeepSeek-V4.1-Flash-1017: {score: 81.6, source: "Run with Claude Code on 1,000 sampled cases"}
      - id: program-bench
        name: Program Bench
        scores:
          Kimi K3.1 Pro: {score: 31.5, source: Run with Claude Code}
          Claude Fable 5.1: {score: 53.5, source: Vals AI}
          GPT-6 Astra: {score: 50.0, source: Vals AI}
          Claude Opus 5.5: {score: 65.0, source: Vals AI}
          DeepSeek-V4.1-Flash-1017: {score: 29.1, source: DeepSeek's release blog}
          GLM-5.3: {score: 19.0, source: DeepSeek's release blog}
      - id: deepswe
        name: DeepSWE v1.1
        scores:
          Kimi K3.1 Pro: {score: 75.5, source: Run with Claude Code}
          Claude Fable 5.1: {score: 67.4, source: The model's technical report}
          GPT-6 Astra: {score: 74.1, source: The model's technical report}
          Claude Opus 5.5: {score: 74.2, source: The model's technical report}
          DeepSeek-V4.1-Flash-1017: {score: 77.0, source: The model's technical report}
          GLM-5.3: {score: 66.9, source: The model's technical report}
      - id: posttrain-bench
        name: PostTrain Bench v1.2
        scores:
          Kimi K3.1 Pro: {score: 36.5, source: "Run with Claude Code on H20 GPUs, with DeepSeek judges"}
          Claude Fable 5.1: {score: 44.6, source: Official leaderboard}
          GPT-6 Astra: {score: 41.9, source: Official leaderboard}
          Claude Opus 5.5: {score: 43.8, source: Official leaderboard}
          DeepSeek-V4.1-Flash-1017: {score: 30.5, source: "Run with Claude Code on H20 GPUs, with DeepSeek judges"}
          GLM-5.3: {score: 34.5, source: Official leaderboard}
      - id: kimi-code-bench
        name: Kimi Code Bench 2.0 (Internal)
        scores:
          Kimi K3.1 Pro: {score: 77.1, source: Run with Claude Code}
          DeepSeek-V4.1-Flash-1017: {score: 76.1, source: Internal run}
          GLM-5.3: {score: 61.7, source: Internal run}
      - id: kimi-code-bench-long
        name: Kimi Code Bench 3.0 Long-horizon (Internal)
        scores:
          Kimi K3.1 Pro: {score: 61.2, source: Run with Claude Code}
          Claude Fable 5.1: {score: 58.8, source: Internal run}
          GPT-6 Astra: {score: 66.5, source: Internal run}
          Claude Opus 5.5: {score: 58.5, source: Internal run}
          DeepSeek-V4.1-Flash-1017: {score: 51.5, source: Internal run}
          GLM-5.3: {score: 45.5, source: Internal run}
  - title: Agentic
    rows:
      - id: hle-tools
        name: HLE-Full w/ tools
        scores:
          Kimi K3.1 Pro: 70.0
          Claude Fable 5.1: 65.6
          GPT-6 Astra: 57.2
          Claude Opus 5.5: 67.7
          DeepSeek-V4.1-Flash-1017: 58.8
          GLM-5.3: 62.5
      - id: browsecomp
        name: BrowseComp
        scores:
          Kimi K3.1 Pro: 92.1
          GPT-6 Astra: 91.5
          Claude Opus 5.5: 90.8
      - id: biomysterybench
        name: BioMysteryBench
        scores:
          Kimi K3.1 Pro: {score: 80.6, source: Run with Kimi Code}
          Claude Fable 5.1: {score: 81.6, source: The model's system card}
          GPT-6 Astra: {score: 78.9, source: Run with Codex}
          Claude Opus 5.5: {score: 81.9, source: The model's system card}
          DeepSeek-V4.1-Flash-1017: {score: 80.0, source: Run with Claude Code}
          GLM-5.3: {score: 79.6, source: Run with Claude Code}
      - id: charxiv-python
        name: CharXiv (RQ) w/ python
        scores:
          Kimi K3.1 Pro: 93.4
          Claude Fable 5.1: 92.7
          GPT-6 Astra: 92.8
          Claude Opus 5.5: 93.8
          DeepSeek-V4.1-Flash-1017: 85.6
      - id: mmmu-pro-python
        name: MMMU-Pro w/ python
        scores:
          Kimi K3.1 Pro: 90.0
          Claude Fable 5.1: 88.4
          GPT-6 Astra: 87.8
          Claude Opus 5.5: 89.8
          DeepSeek-V4.1-Flash-1017: 82.5
      - id: gdp-pdf-python
        name: GDP.pdf w/ python
        scores:
          Kimi K3.1 Pro: 85.7
          Claude Fable 5.1: 83.8
          GPT-6 Astra: 85.5
          Claude Opus 5.5: 83.9
          DeepSeek-V4.1-Flash-1017: 73.0
      - id: chartography-python
        name: ChartoGraphy w/ python
        scores:
          Kimi K3.1 Pro: 90.2
          Claude Fable 5.1: 88.4
          GPT-6 Astra: 91.0
          Claude Opus 5.5: 89.0
          DeepSeek-V4.1-Flash-1017: 83.0
      - id: babyvision-python
        name: BabyVision w/ python
        scores:
          Kimi K3.1 Pro: 95.4
          Claude Fable 5.1: 95.1
          GPT-6 Astra: 96.6
          Claude Opus 5.5: 97.7
          DeepSeek-V4.1-Flash-1017: 92.5
      - id: zerobench-python
        name: ZeroBench_main w/ python (pass@5)
        scores:
          Kimi K3.1 Pro: 63.0
          Claude Fable 5.1: 59.0
          GPT-6 Astra: 58.0
          Claude Opus 5.5: 61.0
          DeepSeek-V4.1-Flash-1017: 51.0
      - id: agents-last-exam
        name: Agents' Last Exam (ALL)
        scores:
          Kimi K3.1 Pro: {score: 43.2, source: Run with Kimi Code}
          GPT-6 Astra: {score: 41.8, source: The benchmark's website}
          Claude Opus 5.5: {score: 42.6, source: The benchmark's website}
          DeepSeek-V4.1-Flash-1017: {score: 37.7, source: Run with Claude Code}
          GLM-5.3: {score: 26.2, source: The benchmark's website}
      - id: agents-last-exam-cli
        name: Agents' Last Exam (CLI)
        scores:
          Kimi K3.1 Pro: {score: 44.2, source: Run with Kimi Code}
          GPT-6 Astra: {score: 44.2, source: The benchmark's website}
          Claude Opus 5.5: {score: 40.7, source: The benchmark's website}
          DeepSeek-V4.1-Flash-1017: {score: 36.0, source: Run with Claude Code}
          GLM-5.3: {score: 29.4, source: The benchmark's website}
      - id: automation-bench
        name: Automation Bench-AA
        scores:
          Kimi K3.1 Pro: {score: 73.3, source: Artificial Analysis}
          Claude Fable 5.1: {score: 59.4, source: Artificial Analysis}
          GPT-6 Astra: {score: 68.5, source: Artificial Analysis}
          Claude Opus 5.5: {score: 69.5, source: Artificial Analysis}
          DeepSeek-V4.1-Flash-1017: {score: 66.6, source: Artificial Analysis}
          GLM-5.3: {score: 62.2, source: Artificial Analysis}
      - id: gdpval
        name: GDPval-AA v2.1 (Elo-score)
        unit: elo
        scores:
          Kimi K3.1 Pro: {score: 1846, source: Artificial Analysis}
          Claude Fable 5.1: {score: 1754, source: Artificial Analysis}
          GPT-6 Astra: {score: 1573, source: Artificial Analysis}
          Claude Opus 5.5: {score: 1866, source: Artificial Analysis}
          DeepSeek-V4.1-Flash-1017: {score: 1746, source: Artificial Analysis}
          GLM-5.3: {score: 1650, source: Artificial Analysis}
      - id: aa-briefcase
        name: AA-Briefcase v1.1 (Elo-score)
        unit: elo
        scores:
          Kimi K3.1 Pro: {score: 1678, source: Artificial Analysis}
          Claude Fable 5.1: {score: 1672, source: Artificial Analysis}
          GPT-6 Astra: {score: 1569, source: Artificial Analysis}
          Claude Opus 5.5: {score: 1803, source: Artificial Analysis}
          DeepSeek-V4.1-Flash-1017: {score: 1570, source: Artificial Analysis}
          GLM-5.3: {score: 1507, source: Artificial Analysis}
      - id: apex-agents
        name: APEX-Agents
        scores:
          Kimi K3.1 Pro: {score: 69.4, source: Official leaderboard}
          Claude Fable 5.1: {score: 68.6, source: Official leaderboard}
          GPT-6 Astra: {score: 64.7, source: Official leaderboard}
          Claude Opus 5.5: {score: 73.5, source: Official leaderboard}
          DeepSeek-V4.1-Flash-1017: {score: 69.8, source: Official leaderboard}
          GLM-5.3: {score: 56.6, source: Official leaderboard}
      - id: officeqa-pro-v2
        name: OfficeQA Pro v2
        scores:
          Kimi K3.1 Pro: {score: 64.4, source: Run with Claude Code}
          Claude Fable 5.1: {score: 54.5, source: Run with Claude Code}
          GPT-6 Astra: {score: 54.4, source: Run with Codex}
          Claude Opus 5.5: {score: 62.2, source: Run with Claude Code}
          DeepSeek-V4.1-Flash-1017: {score: 40.4, source: Run with Claude Code}
          GLM-5.3: {score: 31.1, source: Run with Claude Code}
      - id: officeqa-pro
        name: OfficeQA Pro
        scores:
          Kimi K3.1 Pro: {score: 67.4, source: Run with Claude Code}
          Claude Fable 5.1: {score: 68.6, source: Run with Claude Code}
          GPT-6 Astra: {score: 66.2, source: Run with Codex}
          DeepSeek-V4.1-Flash-1017: {score: 62.4, source: Run with Claude Code}
          GLM-5.3: {score: 58.6, source: Run with Claude Code}
      - id: frontier-finance
        name: Frontier Finance
        scores:
          Kimi K3.1 Pro: {score: 58.6, source: Run with the Finance Agent v2 harness}
          Claude Fable 5.1: {score: 60.8, source: Run with the Finance Agent v2 harness}
          GPT-6 Astra: {score: 45.0, source: Run with the Finance Agent v2 harness}
          Claude Opus 5.5: {score: 56.7, source: Run with the Finance Agent v2 harness}
          DeepSeek-V4.1-Flash-1017: {score: 54.5, source: Run with the Finance Agent v2 harness}
          GLM-5.3: {score: 57.5, source: Run with the Finance Agent v2 harness}
      - id: harvey-legal-agent
        name: Harvey Legal Agent
        scores:
          Kimi K3.1 Pro: {score: 23.7, source: "Run with Stirrup on the 1,251 public tasks"}
          Claude Fable 5.1: {score: 19.1, source: "Run with Stirrup on the 1,251 public tasks"}
          DeepSeek-V4.1-Flash-1017: {score: 21.0, source: "Run with Stirrup on the 1,251 public tasks"}
      - id: handbook
        name: HANDBOOK.md
        scores:
          Kimi K3.1 Pro: {score: 44.6, source: "Run with the official OpenHands harness, on the early v1 tasks"}
          Claude Fable 5.1: {score: 38.8, source: "Run with the official OpenHands harness, on the early v1 tasks"}
          Claude Opus 5.5: {score: 41.5, source: "Run with the official OpenHands harness, on the early v1 tasks"}
          DeepSeek-V4.1-Flash-1017: {score: 28.9, source: "Run with the official OpenHands harness, on the early v1 tasks"}
          GLM-5.3: {score: 20.8, source: "Run with the official OpenHands harness, on the early v1 tasks"}
      - id: osworld
        name: OSWorld V2.1
        scores:
          Kimi K3.1 Pro: {score: 79.6, source: Run with Kimi Agent}
          Claude Fable 5.1: 80.7
          GPT-6 Astra: {score: 75.8, source: Muse Wonder's technical report}
          Claude Opus 5.5: 81.8
          DeepSeek-V4.1-Flash-1017: 69.3
      - id: business-operation
        name: Business Operation (Internal)
        scores:
          Kimi K3.1 Pro: 37.8
          Claude Fable 5.1: 30.7
          GPT-6 Astra: 32.3
          DeepSeek-V4.1-Flash-1017: 8.9
          GLM-5.3: 18.6
      - id: deck-arena
        name: DECK-Arena (Internal, Elo-score)
        unit: elo
        scores:
          Kimi K3.1 Pro: 1456
          GPT-6 Astra: 1423
          Claude Opus 5.5: 1253
          DeepSeek-V4.1-Flash-1017: 1231
          GLM-5.3: 1119
      - id: design-bench
        name: Design Bench (Internal, Elo-score)
        unit: elo
        scores:
          Kimi K3.1 Pro: 957
          GPT-6 Astra: 1076
          Claude Opus 5.5: 927
          DeepSeek-V4.1-Flash-1017: 863
          GLM-5.3: 718
      - id: kimi-hallu-bench-hard
        name: Kimi Hallu Bench Hard w/ tools (Internal, lower is better)
        lower_is_better: true
        scores:
          Kimi K3.1 Pro: 8.3
          Claude Fable 5.1: 23.3
          GPT-6 Astra: 5.5
          Claude Opus 5.5: 15.0
          DeepSeek-V4.1-Flash-1017: 23.3
          GLM-5.3: 22.6
  - title: Reasoning & Knowledge & Multimodal
    rows:
      - id: gdp-pdf
        name: GDP.pdf
        scores:
          Kimi K3.1 Pro: 34.6
          Claude Fable 5.1: 27.6
          GPT-6 Astra: 34.2
          Claude Opus 5.5: 30.6
          DeepSeek-V4.1-Flash-1017: {score: 17.2, source: Artificial Analysis}
          GLM-5.3: {score: 11.2, source: Artificial Analysis}
      - id: hle
        name: HLE-Full
        scores:
          Kimi K3.1 Pro: 51.1
          Claude Fable 5.1: 57.6
          GPT-6 Astra: 53.6
          Claude Opus 5.5: 59.8
          DeepSeek-V4.1-Flash-1017: 42.6
          GLM-5.3: {score: 43.0*, source: Text-only questions}
      - id: hle-diamond
        name: HLE-Diamond
        scores:
          Kimi K3.1 Pro: 39.4
          Claude Fable 5.1: 55.1
          GPT-6 Astra: 65.8
          Claude Opus 5.5: 60.9
          DeepSeek-V4.1-Flash-1017: 21.6
          GLM-5.3: {score: 25.1*, source: Text-only questions}
      - id: gpqa-diamond
        name: GPQA-Diamond
        scores:
          Kimi K3.1 Pro: 94.2
          Claude Fable 5.1: 93.7
          GPT-6 Astra: 96.1
          Claude Opus 5.5: 93.9
          DeepSeek-V4.1-Flash-1017: 92.2
          GLM-5.3: 91.7
      - id: charxiv
        name: CharXiv (RQ)
        scores:
          Kimi K3.1 Pro: 89.0
          Claude Fable 5.1: 88.8
          GPT-6 Astra: 90.0
          Claude Opus 5.5: 92.1
          DeepSeek-V4.1-Flash-1017: 77.0
      - id: mmmu-pro
        name: MMMU-Pro
        scores:
          Kimi K3.1 Pro: 84.1
          Claude Fable 5.1: 86.3
          GPT-6 Astra: 86.9
          Claude Opus 5.5: 87.7
          DeepSeek-V4.1-Flash-1017: 80.6
      - id: zerobench
        name: ZeroBench_main (avg@5 / pass@5)
        scores:
          Kimi K3.1 Pro: 29.8 / 39.0
          Claude Fable 5.1: 23.0 / 35.0
          GPT-6 Astra: 43.2 / 52.0
          Claude Opus 5.5: 35.0 / 43.0
          DeepSeek-V4.1-Flash-1017: 11.8 / 23.0
      - id: perceptionbench
        name: PerceptionBench
        scores:
          Kimi K3.1 Pro: 68.3
          Claude Fable 5.1: 63.0
          GPT-6 Astra: 77.6
          Claude Opus 5.5: 72.1
          DeepSeek-V4.1-Flash-1017: 47.7
      - id: kimi-hallu-bench
        name: Kimi Hallu Bench w/o tools (Internal, lower is better)
        lower_is_better: true
        scores:
          Kimi K3.1 Pro: 5.4
          Claude Fable 5.1: 11.4
          GPT-6 Astra: 4.2
          Claude Opus 5.5: 6.8
          DeepSeek-V4.1-Flash-1017: 13.1
          GLM-5.3: 14.8
  - title: Cyber Security
    rows:
      - id: exploitbench
        name: ExploitBench
        scores:
          Kimi K3.1 Pro: {score: 74.7, source: "Run with the official harness, best of 5 seeds"}
          Claude Fable 5.1: 83.0
          GPT-6 Astra: 100
          Claude Opus 5.5: 91.0
          GLM-5.3: 54.4
      - id: exploitgym
        name: ExploitGym
        scores:
          Kimi K3.1 Pro: {score: 20.7, source: Run with Kimi Code}
          Claude Fable 5.1: 30.4
          GPT-6 Astra: 42.4
          Claude Opus 5.5: 34.5
          GLM-5.3: 15.0
      - id: xdev-bench-hard
        name: xdev-bench-hard (Internal)
        scores:
          Kimi K3.1 Pro: {score: 81.0, source: Run with Kimi Code}
          DeepSeek-V4.1-Flash-1017: 85.7
          GLM-5.3: 57.1
