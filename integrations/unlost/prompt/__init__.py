"""The typed prompt: what it is made of, what gives way when it is too large, and how it becomes messages."""
