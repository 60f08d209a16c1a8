"""Similar pairs, and their matching passages."""
