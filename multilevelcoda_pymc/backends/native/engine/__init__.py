"""NumPy code, recorded once and replayed without the interpreter.

A function is called with a `Traced` array. Each operation on it adds to a `Tape` a call of a loop
that NumPy or SciPy has already compiled, or of one of a few kernels. The gradient is recorded in
the same way, and a `Program` replays the calls. So no model is ever compiled.
"""
