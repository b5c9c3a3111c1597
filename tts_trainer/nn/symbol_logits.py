"""The output layer of a network that predicts symbols."""

from torch import nn


class SymbolLogits(nn.Linear):
    """A linear layer with a row for each symbol. Under `init_from` it grows with the table, as an embedding does."""
