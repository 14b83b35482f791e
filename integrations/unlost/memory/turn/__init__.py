"""Memory's part in the requests of one turn."""
