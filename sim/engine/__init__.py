"""The built-in engine: vLLM 0.33.0's scheduler and block pool, on a simpy clock."""
