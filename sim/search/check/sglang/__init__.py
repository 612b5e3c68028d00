"""Check a deployment of SGLang: plan it with its own start-up, and then stress that plan."""
