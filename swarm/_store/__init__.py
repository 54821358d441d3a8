"""Stores: one set of SQL, run by SQLite or PostgreSQL."""
