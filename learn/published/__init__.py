"""The papers' networks, each with its own loss and training recipe."""
