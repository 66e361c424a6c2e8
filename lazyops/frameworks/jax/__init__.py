"""JAX: libraries of its handlers, and native operators as its functions."""
