"""All of this runs in SGLang's own process. Start with `run.py` and `node.py`."""
