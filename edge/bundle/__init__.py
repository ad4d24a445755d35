"""Bundles: the models, and every parameter fitted to them."""
