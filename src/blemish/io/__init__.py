"""Image, video, camera and file access."""
