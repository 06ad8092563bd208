"""The autoscaler itself: a pure core, and the rooms around it that do I/O."""
