"""The stages of a fit, from the options to the labels."""
