"""The production line service: frame sources, the station, result sinks, PLC and monitoring."""
