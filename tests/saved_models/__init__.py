"""Pickles that earlier releases wrote, with the results that those releases computed from them."""
