"""The public `Graph`, `Model` and `fit`: typed, documented facades over the packages below."""
