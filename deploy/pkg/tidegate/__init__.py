"""An event-sourced autoscaler for Ray clusters."""
