extends: [../reasoning/zerobench.yaml, _python.yaml]
name: ZeroBench_main w/ python (pass@5)
description: ZeroBench, with the images in an IPython kernel.
files: {./: "{{ question_images_decoded }}"}
metric: pass@5
tested_on: >-
  It has been run on made-up tasks in the real kernel.
