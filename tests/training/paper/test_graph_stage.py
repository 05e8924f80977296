import pytest
import torch

from mmga.inference.paper.graph import Dgcnn
from mmga.training.paper.graph_stage import without_long_gaps


@pytest.mark.parametrize("boxed", [[], [0], [20, 21, 22, 50]])
def test_leaving_out_empty_slices_does_not_change_the_score(boxed):
    torch.manual_seed(0)
    network = Dgcnn().eval()
    features = torch.full((60, 5, 8), -1.0)
    features[boxed, :3, :4] = torch.rand(len(boxed), 3, 4) * 100

    shorter = without_long_gaps(features)

    assert len(shorter) < 15
    assert network([shorter]).item() == pytest.approx(network([features]).item(), abs=1e-4)
