"""A recording is a scenario and the steps that an engine took. docs/recordings.md is the format."""
