"""Files, folders, threads and processes, with nothing of ears in them."""
