"""The engine: a simpy clock around a scheduler. The built-in one follows vLLM 0.33.0."""
