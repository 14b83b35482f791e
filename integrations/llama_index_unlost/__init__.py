"""unlost for LlamaIndex."""
