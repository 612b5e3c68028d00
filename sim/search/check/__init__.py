"""The `check` command plans a deployment as vLLM would, stresses it, and looks for a remedy."""
