"""This package holds the built-in engine's hooks, and the mechanisms that can be put on them.

hooks.py shows the sound engine. The `in_*.py` files hold the named faults. The design choices, each
with policies that are worth comparing, are in choices.py or in a file named after their key.
decisions.py gathers all of them in one table. No mechanism knows whether it is sound.
"""
