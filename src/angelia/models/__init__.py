"""Wire formats, and the servers that speak them. Internal."""
