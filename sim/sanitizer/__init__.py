"""The sanitizer: shadow memory and invariants. It sees Ops, and never the design under test."""
