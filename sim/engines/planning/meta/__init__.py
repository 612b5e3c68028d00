"""These run in a start-up's own process, where a model is built on torch's meta device."""
