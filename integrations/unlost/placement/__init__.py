"""Placement: which passages are sent, and where they stand."""
