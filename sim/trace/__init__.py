"""The event stream: what an engine does to memory, as plain values."""
