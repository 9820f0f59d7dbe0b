"""A planted partition, for graphs whose communities are linked at random."""
