"""The four papers, rerun on the twin beside our methods."""
