"""Results for other people: the report, and exported tables."""
