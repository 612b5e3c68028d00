"""Scenario files: reading, overriding and validating them."""
