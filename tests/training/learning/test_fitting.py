import pytest
import torch
from torch import nn

from mmga.training.learning.fitting import Schedule, fit, steps_done


def problem():
    torch.manual_seed(0)
    network = nn.Conv2d(32, 32, 3).to(memory_format=torch.channels_last)
    images, target = torch.randn(4, 32, 5, 5), torch.randn(4, 32, 3, 3)
    return network, lambda _: (network(images) - target).square().mean()


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    def run(name, steps):
        network, loss_at = problem()
        fit(
            network,
            loss_at,
            Schedule(steps, 0.02, cool_down=1, final_rate=0.02),
            checkpoint=tmp_path / name,
            log=tmp_path / "log",
        )
        return network.weight, loss_at(0).item()

    unbroken, loss = run("unbroken", 60)
    run("resumed", 25)
    assert steps_done(tmp_path / "resumed") == 25
    assert torch.equal(run("resumed", 60)[0], unbroken)
    assert loss < problem()[1](0).item() / 10


def test_the_rate_warms_up_holds_and_cools_down():
    schedule = Schedule(1000, 1, cool_down=0.5)
    assert [schedule.rate_at(step) for step in (29, 400, 750)] == pytest.approx([0.5, 1, 0.5])
    assert Schedule(1000, 1, cool_down=0.5, final_rate=0.4).rate_at(750) == pytest.approx(0.7)
