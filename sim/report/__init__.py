"""These modules write reports for people. `Result.to_json` gives the form for programs."""
