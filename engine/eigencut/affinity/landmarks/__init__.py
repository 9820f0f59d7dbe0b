"""Graphs that represent all rows by a few landmarks, at a cost linear in the number of rows.

A fit samples rows, chooses landmarks, and adds up a small summary of each block of rows. The
functions of a block are pure and picklable, and no row's result depends on the rest of its block.
"""
