"""Where vectors are kept: Qdrant's embedded engine, or whatever a QdrantClient points to."""
