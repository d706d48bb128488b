"""What `scripts/check-recordings` runs."""
