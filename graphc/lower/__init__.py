"""Graph to loop program: unrolling, regions and tiles, fusion, and the memory plan."""
