"""Networks, their training and their export. This is the only package that imports torch.

`structures`, `augmentation` and `sampling` do not import it, so they work without the `train` extra.
"""
