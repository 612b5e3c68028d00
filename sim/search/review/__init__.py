"""Run the same cases on two versions of an engine, and tell which faults a change brings in."""
