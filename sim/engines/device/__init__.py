"""A stand-in for a CUDA device, on which an engine's real worker runs."""
