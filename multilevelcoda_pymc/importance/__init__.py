"""R² and its partition."""
