"""The leader's view of its doors: their state, their events, and the people that they offer."""
