"""Turns stored messages and an agent's steps into the short quotes that a prompt shows."""
