"""The decisions under test, each a table of small policies: the faulty ones beside the right ones.

A policy only decides. None of them knows whether it is sound.
"""
