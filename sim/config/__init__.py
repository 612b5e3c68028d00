"""This package reads, overrides and validates scenario files."""
