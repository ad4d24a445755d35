"""Self-contained HTML and Markdown reports, without scripts or external resources."""
