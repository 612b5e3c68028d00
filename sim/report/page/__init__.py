"""A run as a page to step through, and as a Perfetto trace. A plain run imports none of this."""
