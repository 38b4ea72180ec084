"""Outputs that depend on a running station: the log, MQTT, retained images and the project."""
