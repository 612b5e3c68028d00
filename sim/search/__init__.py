"""Searches over scenarios: fuzz, shrink, prove and sweep. They see the design only through runs."""
