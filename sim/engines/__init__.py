"""The engines, each of which turns a scenario into events, and the parts that they share."""
