"""Heads rendered in 3D from ICT-FaceKit's model. The mesh is not part of earedge."""
