"""This package shows a run's events as a page to step through, and as a Perfetto trace.

The run itself gives an outline. A replay then draws the steps that the outline and the findings
call for. A plain run imports none of this.
"""
