"""The tape and the indexes derived from it, on SQLite or PostgreSQL."""
