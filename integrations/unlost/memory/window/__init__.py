"""Assembles what one prompt shows of a conversation, and keeps a record of it."""
