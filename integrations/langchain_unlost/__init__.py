"""unlost for LangChain."""
