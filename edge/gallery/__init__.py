"""The enrolled people: their storage, and its synchronization with the models and with other processes."""
