"""The reports that people read: the context map of one conversation, and the replay of many."""
