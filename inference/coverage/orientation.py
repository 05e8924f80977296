"""Does the anatomy lie as the header says? If not, a finding's side cannot be trusted."""

from torch import Tensor, nn

from mmga.inference.data.grid import Grid

ORIENTATION_NAME = "orientation"
ORIENTATION_GRID = Grid(rows=64, columns=64, pixel_mm=3.5, step_mm=10.0, channels=(-2, -1, 0, 1, 2))


class OrientationNetwork(nn.Module):
    """Reads one slice with its neighbours, on ``ORIENTATION_GRID``."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = len(ORIENTATION_GRID.channels)
        for width, stride in ((32, 2), (32, 1), (64, 2), (64, 1), (96, 2), (96, 1), (128, 2)):
            layers += [nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            before = width
        self.features = nn.Sequential(*layers)
        self.logits = nn.Linear(before, 7)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return four logits for each image.

        They are for the number of quarter turns (n, 4), for left and right being swapped, for head and feet being
        swapped, and for lying in the upper abdomen. The second and third hold only for an image that is not turned.
        """
        logits = self.logits(self.features(images).mean(dim=(2, 3))).float()
        return logits[:, :4], logits[:, 4], logits[:, 5], logits[:, 6]
