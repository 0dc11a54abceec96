"""Checks tilefuse's kernels and times them in turns with their peers."""
