"""Graph to loop program: what is stored, what is fused, and how it is tiled. See `lowering`."""
