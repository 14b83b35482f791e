"""Reads the chat histories that other programs wrote, as a stream of conversations."""
