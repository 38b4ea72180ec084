"""Imports the modules that declare a schema and that a `Model` does not import. Needed to read a model."""

import blemish.postprocessing.box_decoding
import blemish.postprocessing.box_refinement
import blemish.postprocessing.tile_decoding
import blemish.teaching.registry
import blemish.teaching.scorers  # noqa: F401
