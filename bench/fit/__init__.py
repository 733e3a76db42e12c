"""Fits the points of the injection guard's cues. docs/guards.md says how to run it."""
