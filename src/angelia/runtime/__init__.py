"""Advances journals. It knows no feature by name. Internal, but for what `angelia` exports."""
