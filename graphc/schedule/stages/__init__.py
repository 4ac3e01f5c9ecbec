"""The builders of one kernel and of each kind of stage in it."""
