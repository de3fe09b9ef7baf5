"""The trade-off between a new task and the earlier ones, for every slack."""
