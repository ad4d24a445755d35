import numpy as np

from earedge.results import Ear


def make_ear(track=1, name=None, reason="undecided", box=(40.0, 60.0, 80.0, 120.0)):
    return Ear(box, 0.9, "left", name, 0.8, None if name else reason, np.full((55, 2), 100.0), track)
