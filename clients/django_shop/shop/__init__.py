"""The shop's one application."""
