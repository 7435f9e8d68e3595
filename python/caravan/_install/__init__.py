"""Builds the trainer from the installed sources. `caravan install-trainer` runs it as a child process."""
