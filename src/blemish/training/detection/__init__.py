"""The one-stage box detector: its network, loss, batches and trainer."""
