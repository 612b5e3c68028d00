"""This package makes requests from a list, a seed or a trace, each only when it arrives."""
