from pathlib import Path

import numpy as np
import torch

from mmga.inference.data.findings import Side
from mmga.inference.measuring import refinement
from mmga.inference.measuring.outlines import LesionMask, LesionSeed, find_outline
from mmga.inference.steps.graph import GraphNetwork
from support.shapes import Ellipsoid, Scanner, outliner, sighted

NODULE = Ellipsoid((20, 20, 20))


def true_outline(shape=NODULE):
    volume, lesion = sighted(Scanner(noise_hu=10).stack(shape), shape)
    return volume, find_outline(volume, LesionSeed.of(lesion, Side.LEFT, volume), outliner(volume, shape))


def test_a_doubtful_spill_into_fat_shrinks_the_same_way_each_time():
    volume, truth = true_outline()
    spill = outliner(volume, Ellipsoid((12, 12, 12), centre_mm=(53, -7.6, 100.4)))(truth.roi)
    expectation = np.maximum(truth.expectation, 0.55 * spill)
    outline = LesionMask.of(truth.roi, expectation, expectation, expectation > 0.5)

    with torch.inference_mode():
        refined = refinement.refine(outline)
    torch.manual_seed(1)

    assert np.count_nonzero(refined.mask ^ truth.mask) < 0.8 * np.count_nonzero(outline.mask ^ truth.mask)
    assert np.array_equal(refinement.refine(outline).field, refined.field)


def test_a_doubtful_part_with_the_density_of_the_nodule_is_taken_in():
    volume, truth = true_outline()
    part = outliner(volume, Ellipsoid((12, 12, 12), centre_mm=(47, -7.6, 100.4)))(truth.roi) > 0.5
    expectation = np.where(part, truth.expectation.clip(max=0.45), truth.expectation)
    outline = LesionMask.of(truth.roi, expectation, expectation, expectation > 0.5)

    refined = refinement.refine(outline)

    assert np.count_nonzero(refined.mask ^ truth.mask) < 0.8 * np.count_nonzero(outline.mask ^ truth.mask)


def test_a_large_mass_keeps_its_graph_small_and_its_inside(monkeypatch):
    sizes = []
    connect = refinement.connect
    monkeypatch.setattr(refinement, "connect", lambda nodes: sizes.append(nodes.sum()) or connect(nodes))
    _, truth = true_outline(Ellipsoid((44, 44, 44)))

    refined = refinement.refine(truth)

    assert sizes == [refinement.MOST_NODES]
    assert np.count_nonzero(refined.mask ^ truth.mask) < 0.05 * np.count_nonzero(truth.mask)


def test_with_no_doubt_or_nothing_sure_there_is_nothing_to_learn():
    _, truth = true_outline()
    for height in (1, 0.6):
        expectation = truth.mask * np.float32(height)
        outline = LesionMask.of(truth.roi, expectation, expectation, truth.mask)
        assert refinement.refine(outline) is outline


def test_no_graph_layer_runs_code_from_the_temp_folder():
    layers = [layer for network in (GraphNetwork(), refinement._Gcn()) for layer in network.modules()]
    sources = [layer.propagate.__code__.co_filename for layer in layers if hasattr(layer, "propagate")]

    assert [Path(source).name for source in sources] == ["message_passing.py"] * 4


def test_each_node_hears_its_neighbours_and_sixteen_others():
    sources, targets = refinement.connect(np.ones((3, 3, 3), bool))

    assert (np.count_nonzero(targets == 13), np.count_nonzero(targets == 0)) == (6 + 16, 3 + 16)
    assert sorted(sources[targets == 13][:6]) == [4, 10, 12, 14, 16, 22]
    assert not (sources == targets).any()
