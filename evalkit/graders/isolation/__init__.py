"""Runs grading whose time evalkit cannot bound in processes that it can kill."""
