"""Keeps the tapes, and the word index that is derived from them, in SQLite or PostgreSQL.

A tape is an append-only list of entries: a conversation's messages, and the records that memory adds between them.
Start with `tapes`, `entries` and `lineage`. `database` runs transactions, and `migrations` opens a database.
docs/storage.md describes the tables.
"""
