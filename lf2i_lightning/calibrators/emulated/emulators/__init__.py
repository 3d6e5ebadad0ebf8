"""Quick conditional laws of data given a point of the cube, to draw from freely."""
