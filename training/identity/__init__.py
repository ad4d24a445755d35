"""Training what tells people apart: the describer network, the projection of MDFNet, and the gate."""
