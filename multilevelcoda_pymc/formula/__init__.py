"""From formula text to a frozen, JSON-able design."""
