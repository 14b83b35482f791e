"""The tape of a conversation: its state, and how entries get onto it."""
