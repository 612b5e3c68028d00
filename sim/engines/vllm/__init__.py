"""Drive the scheduler of the installed vLLM, on a CPU and with no weights."""
