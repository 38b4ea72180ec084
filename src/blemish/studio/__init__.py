"""The labelling and teaching interface in a browser: a thin layer over projects and curation."""
