"""The ways into the core: `Memory` for users, and a small interface for the framework adapters."""
