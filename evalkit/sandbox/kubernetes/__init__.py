"""Sandboxes as pods. Only `client` needs the `kubernetes` extra, and only once it connects."""
