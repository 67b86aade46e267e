"""Finds out whether an endpoint, its judges and this host are fit to measure with."""
