"""The JSON API of the studio, with one router for each group of views."""
