"""One file per norm, on the geometry in `ball`."""
