"""Check a deployment of vLLM: plan it with its own start-up, and then stress that plan."""
