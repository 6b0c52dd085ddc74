"""The one trainer, and what it needs: an optimiser, checkpoints and splits."""
