"""Verdicts on a run: against a baseline, or against cited scores. Private."""
