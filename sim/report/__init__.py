"""Reports for people. The JSON form is `Result.to_json`."""
