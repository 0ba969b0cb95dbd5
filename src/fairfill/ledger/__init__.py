"""The durable record of every application and task interval, on SQLite or PostgreSQL."""
