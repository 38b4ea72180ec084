"""Access control and HTTP hosting, shared by the studio and the line service."""
