"""The fits, applied to users' files. Each function does what one command does."""
