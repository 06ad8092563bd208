"""The running daemon: its wiring, its own NATS, snapshots, systemd and metrics."""
