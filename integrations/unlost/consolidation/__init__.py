"""Restates what a user said over several turns as one request."""
