"""Any real engine is fetched, started in a process of its own, and traced in the same way."""
