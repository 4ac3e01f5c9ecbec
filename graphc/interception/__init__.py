"""How code that was written for NumPy and SciPy reaches graphc while it is traced.

`mechanism` is the only module that changes anything of NumPy's, SciPy's or the user's.
"""
