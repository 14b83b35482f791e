"""What a prompt shows of a conversation, and what leaves it."""
