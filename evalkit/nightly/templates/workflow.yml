# Measures the model every night, and fails if it is worse than evals/baseline.json.
#
# In the repository's settings, set the variable EVALKIT_BASE_URL and the secrets below that your
# rows need. The first night without errors writes the baseline, and the last step commits it. If
# the branch is protected, that step fails: commit the file from the job's artifact yourself.
name: Nightly evaluation

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      pin:
        description: Pin only a first baseline, the rows that it is missing, or all rows anew
        type: choice
        options: [first, missing, all]

permissions:
  contents: write # to commit the baseline

concurrency: evalkit-nightly

jobs:
  evaluate:
    runs-on: ubuntu-latest
    # The most that a hosted runner allows. The deadline below leaves time to save the night.
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Give pip a wheel, a path or a git URL. In the package index, the name is another project's.
      - name: Install evalkit
        run: |
          python -m pip install --quiet evals/evalkit-*.whl

      # The cache holds whole transcripts, and a pull request's workflow can read it. If a row's
      # text is confidential, keep this repository private.
      - name: Restore earlier nights
        uses: actions/cache/restore@v4
        with:
          path: results/runs/nightly
          key: evalkit-nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: evalkit-nights-

      # A row that cannot run here fails the job. To accept such gaps, add --allow-skips.
      - name: Measure and compare
        timeout-minutes: 340
        env:
          EVALKIT_BASE_URL: ${{ vars.EVALKIT_BASE_URL }}
          EVALKIT_API_KEY: ${{ secrets.EVALKIT_API_KEY }}
          EVALKIT_JUDGE_API_KEY: ${{ secrets.EVALKIT_JUDGE_API_KEY }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }} # for gated data
          PIN: ${{ inputs.pin }}
        # With exec, a cancelled job's signal reaches evalkit, which then keeps its work.
        run: |
          exec evalkit nightly --suite evals --baseline evals/baseline.json --pin "${PIN:-first}" \
            --deadline 5h20m --keep 14 --doctor

      - name: Save the nights, so that one that was cut off goes on
        if: always()
        uses: actions/cache/save@v4
        with:
          path: results/runs/nightly
          key: evalkit-nights-${{ github.run_id }}-${{ github.run_attempt }}

      # The report's viewer leaves out the text of confidential rows, and the baseline has no text.
      - name: Upload the report
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: evalkit-report-${{ github.run_attempt }}
          path: |
            results/runs/report
            evals/baseline.json

      - name: Commit the baseline if it has changed
        if: always()
        run: |
          test -f evals/baseline.json || exit 0
          git add --force evals/baseline.json
          git diff --cached --quiet && exit 0
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git commit --message "Pin the nightly baseline"
          git pull --rebase
          git push
