"""This package holds the built-in engine's hooks, and the mechanisms that can be put on them.

hooks.py shows the sound engine, named.py holds the named faults, and decisions.py lists the design
choices. No mechanism knows whether it is sound.
"""
