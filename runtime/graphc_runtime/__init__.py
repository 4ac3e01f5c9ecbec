"""What a compiled function needs at run time, with no part of the compiler."""
