"""Recordings: a scenario, and what an engine did with it. docs/recordings.md is the format."""
