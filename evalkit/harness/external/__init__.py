"""A benchmark's own runner, installed by the user and started on the host for each trial."""

from evalkit.harness.external.harness import Imported, Runner

__all__ = ["Imported", "Runner"]
