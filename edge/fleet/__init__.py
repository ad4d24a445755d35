"""One gallery that leads, and doors that replicate it and return their events, through a NATS server."""
