"""What acts on the log: the projector and decider loops, and the cloud workers."""
