# Extensions.
