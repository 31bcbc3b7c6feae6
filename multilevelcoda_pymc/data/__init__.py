"""From a user's frame to a `Composition`."""
