"""Puts settings, store, model and plugins together. Internal, but for what `angelia` exports."""
