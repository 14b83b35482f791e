"""What stays in view of the messages that have left the prompt: the user's words, and a line for each step."""
