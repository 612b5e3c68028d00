"""The searches make scenarios, run them and read the results: fuzz, shrink, prove and sweep."""
