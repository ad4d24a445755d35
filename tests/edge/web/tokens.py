ADMIN, VIEWER = "admin+token&0123456789", "viewer-0123456789"
