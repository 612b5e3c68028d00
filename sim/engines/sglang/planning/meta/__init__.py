"""This runs in a process of its own, where SGLang builds the real model on the meta device."""
