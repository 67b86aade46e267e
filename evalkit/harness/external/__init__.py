"""A benchmark's own runner, installed by the user and started on the host for each trial."""
