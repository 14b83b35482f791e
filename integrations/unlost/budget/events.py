"""The names under which both adapters trace a prompt. Placement's stands with its explanation."""

MEMORY_EVENT = "unlost.memory"
REQUEST_EVENT = "unlost.request"
