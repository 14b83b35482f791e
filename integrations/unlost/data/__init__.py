"""Users' data as a whole: export, import, forgetting and reindexing."""
