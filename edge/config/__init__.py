"""Run options: their schema, the TOML loader and cross-field validation."""
