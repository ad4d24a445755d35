"""What the routes for people need: lookup, search, conditional edits and enrollment sessions."""
