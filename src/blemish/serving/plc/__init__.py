"""The PLC handshake and its transports."""
