"""Searches and reads what is stored, for an app and for a model."""
