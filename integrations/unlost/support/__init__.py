"""Plumbing that every folder may use: sync and async calls, settings, JSON files and the errors of clients."""
