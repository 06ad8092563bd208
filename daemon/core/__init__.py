"""The view, the projector and the decider. Pure: no clock, network, randomness or hash order."""
