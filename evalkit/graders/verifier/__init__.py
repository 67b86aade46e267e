"""Grades with a task's own tests, in a sandbox."""
