"""Carries a plan out: schedules its trials, runs each, and stores what comes of it."""
