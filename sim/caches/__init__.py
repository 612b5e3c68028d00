"""The kinds of cache, and the formats and scales in which they are stored."""
