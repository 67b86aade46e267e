# Set the variable EVALKIT_BASE_URL in the repository to switch this on. See docs/nightly.md.
name: Nightly evaluation

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly

jobs:
  evaluate:
    if: vars.EVALKIT_BASE_URL != ''
    # A machine that reaches the endpoint, and keeps the baseline and any night that was cut off.
    runs-on: [self-hosted, linux]
    timeout-minutes: 360
    env:
      EVALKIT_BASE_URL: ${{ vars.EVALKIT_BASE_URL }}
      EVALKIT_MODEL: ${{ vars.EVALKIT_MODEL }}
      EVALKIT_DEADLINE: 5h20m
      NIGHTLY_RUN: ${{ vars.NIGHTLY_RUN }}
      NIGHTLY_COMPARE: ${{ vars.NIGHTLY_COMPARE }}
      NIGHTLY_DOCTOR: ${{ vars.NIGHTLY_DOCTOR }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # A row that cannot run here fails the job, unless NIGHTLY_RUN has --allow-skips.
      - name: Measure and compare
        timeout-minutes: 340
        run: NIGHTLY_RUNS="$HOME/evalkit-nightly" make nightly
        env:
          EVALKIT_API_KEY: ${{ secrets.EVALKIT_API_KEY }}
          EVALKIT_JUDGE_API_KEY: ${{ secrets.EVALKIT_JUDGE_API_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated data
      # The report's viewer leaves out the text of confidential rows.
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: evalkit-report-${{ github.run_attempt }}
          path: results/runs/report
