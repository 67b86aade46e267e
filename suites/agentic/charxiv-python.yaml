extends: [../reasoning/charxiv.yaml, _python.yaml]
name: CharXiv (RQ) w/ python
description: CharXiv, with the chart in an IPython kernel.
files: {./: "{{ image }}"}
tested_on: >-
  It has been run on 200 of the real questions in the real kernel, with the official prompts and
  stand-in charts.
