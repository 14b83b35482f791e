"""The log of summaries: one for each eviction, with the oldest condensed into higher ones."""
