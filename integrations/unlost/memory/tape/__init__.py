"""A conversation's tape: its state, its owner, its phases and its forks."""
