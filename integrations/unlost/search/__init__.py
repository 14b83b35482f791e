"""Finds stored messages by their words and their vectors, and plans a retriever's searches for a follow-up turn."""
