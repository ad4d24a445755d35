"""The gallery's SQLite file: schema, checksums, reads and transactions."""
