# Settings that stay the same from run to run. Flags and EVALKIT_* variables outrank them.
# No key belongs here: the model's is read from EVALKIT_API_KEY.
endpoints:
  default:
    model: kimi-k3.1-pro
    # base_url: https://llm.example.com/v1    # or set EVALKIT_BASE_URL
    # prices: {input: 0.6, output: 2.5}       # per million tokens

  # For rows that need a judge. Its key is read from EVALKIT_JUDGE_API_KEY.
  # referee:
  #   model: my-judge
  #   base_url: https://judge.example.com/v1
# judges:
#   default: referee
