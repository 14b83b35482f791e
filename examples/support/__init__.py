"""Plumbing for the examples: local models, files and the terminal. An app of your own has its own."""
