"""Readers of the log: replay, verification, status, explanations and the timeline."""
