"""A model-labelled set of loops and healthy runs, to score the stall signals on."""
