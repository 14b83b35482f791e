"""A typed view of an OpenAI-style message, and of the parts of its content."""
