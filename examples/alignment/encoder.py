"""A small encoder over arrays of time by channel, and the raw input as its baseline.

Run this file to see the audit catch the padding leak that its smoothing has in a padded batch.
"""

import torch
from torch import nn

import actstore

RATE, CHANNELS = 100, 80  # steps a second, and channels: log-mel bands here, electrodes in the original


class Encoder(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.smooth = nn.AvgPool1d(5, stride=1, padding=2, count_include_pad=False)
        self.convolve = nn.Sequential(
            nn.Conv1d(CHANNELS, width, 5, padding=2),
            nn.GELU(),
            nn.Conv1d(width, width, 3, padding=1),
            nn.GELU(),
        )

    def forward(self, frames):
        smooth = self.smooth(frames.transpose(1, 2))
        return self.convolve(nn.functional.layer_norm(smooth.transpose(1, 2), [CHANNELS]).transpose(1, 2))


raw = actstore.Module(nn.Identity(), rate=RATE, channels=CHANNELS)
encoder = actstore.Module(Encoder(), rate=RATE, channels=CHANNELS)

if __name__ == "__main__":
    torch.manual_seed(0)
    trials = [torch.randn(length, CHANNELS) - 8 for length in (200, 350, 500)]
    print(actstore.audit(Encoder().eval(), trials, ["smooth", "output"]))
