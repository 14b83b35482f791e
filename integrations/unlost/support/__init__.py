"""Plumbing that every folder may use: sync and async calls, settings, JSON files, values and the errors of clients."""
