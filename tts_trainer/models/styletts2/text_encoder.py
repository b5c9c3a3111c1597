"""The acoustic text encoder, whose output the decoder turns into sound."""

from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from tts_trainer.models.styletts2.blocks import SLOPE, BidirectionalLstm
from tts_trainer.nn.layers import ChannelNorm, length_mask, same_conv


class TextEncoder(nn.Module):
    def __init__(self, symbol_count: int, width: int, layers: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.width = width
        self.embedding = nn.Embedding(symbol_count, width)
        self.layers = nn.ModuleList(
            nn.Sequential(
                weight_norm(same_conv(width, width, kernel)),
                ChannelNorm(width),
                nn.LeakyReLU(SLOPE),
                nn.Dropout(dropout),
            )
            for _ in range(layers)
        )
        self.lstm = BidirectionalLstm(width, width)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[batch, tokens] -> [batch, width, tokens], zero past each length."""
        mask = length_mask(lengths, tokens.shape[1])
        x = self.embedding(tokens).mT
        for layer in self.layers:
            x = layer(x * mask)
        return self.lstm(x.mT, lengths).mT
