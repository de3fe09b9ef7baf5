"""Newton's method for large smooth losses on `X @ W`, with bounds on a few more of them.

It works on the matrix W, by products with X. Neither the Hessian of all the unknowns nor a
Kronecker product is formed.
"""
