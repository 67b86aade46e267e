"""The executor that runs trials on the nodes of a Ray cluster, which share no disk."""
