"""The INT8 recipe: from a float graph and its ranges to integers and scales."""
