"""From formula text to a syntax tree. It knows no data."""
