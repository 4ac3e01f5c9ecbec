"""The loop program, its checker, and the plan of its memory."""
