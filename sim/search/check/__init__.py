"""`check`: plan a deployment as vLLM would, stress that layout, and look for a remedy."""
