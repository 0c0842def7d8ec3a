"""Integer first stages whose recourse needs an optimization: the L-shaped method."""
