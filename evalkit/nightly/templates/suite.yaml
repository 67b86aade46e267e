# Each row is a benchmark file in this folder, or a bundled row that `evalkit list` shows.
# After you add a row, `evalkit nightly --pin missing` puts it in the baseline.
title: Nightly
rows:
  # A row needs ten trials or so to be able to fail at all, hence the repeats.
  - {id: questions, repeats: 2}
  # These small rows need no download, and show only gross faults.
  - arithmetic
  - {id: choice, repeats: 2}
  - {id: facts, repeats: 2}
  # Finer losses need more trials. `evalkit run --suite evals --dry-run` shows the plan.
  # - {id: gpqa-diamond, repeats: 2}
  # - {id: mmmu-pro, limit: 300, repeats: 1}
