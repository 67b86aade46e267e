description: Vals AI's Finance Agent v2, with its search, filings and price tools.
type: runner
source: https://github.com/vals-ai/finance-agent-v2
version: bb460b524472ae0955abdf243bbbac06958dc8c9
reads: [TAVILY_API_KEY, SEC_EDGAR_API_KEY, PRICING_DATA_API_KEY]
secret_file: .env
withheld: ["*"]  # Beside those three, the file holds the keys of models.
script: scripts/run_finance_agent.py
command: .venv/bin/python {{ script }} {{ settings_file }}
checks:
  - run: |
      .venv/bin/python -c "from finance_agent import Parameters, build_input, get_agent
      from model_library.providers.openai import OpenAIModel"
    otherwise: its runner is not installed in {{ folder }}/.venv. Run `make install` there.
  - run: cat finance_agent/prompt.py finance_agent/tools.py
    prints: ["March 1, 2026", "2026-03-01"]
    otherwise: its runner has another date written in, so a query's own cannot be set. Check its version.
