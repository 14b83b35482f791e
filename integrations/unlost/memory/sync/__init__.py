"""Compares a list of messages from a client or a framework with the tape."""
