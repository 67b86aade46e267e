"""Turns options into a frozen plan, and finds every fault that can be found before a paid call."""
