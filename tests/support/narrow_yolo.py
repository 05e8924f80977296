"""YOLOv3's layers at a sliver of their width. The true one has 104 million weights, and takes seconds to build."""

from mmga.inference.backend.ultralytics_import import DetectionModel
from mmga.inference.paper import detectors


def narrow_yolo(monkeypatch):
    from ultralytics.nn.tasks import yaml_model_load  # only after mmga has imported it, and kept it offline

    def build(name, **options):
        return DetectionModel({**yaml_model_load(name), "width_multiple": 1 / 64}, **options)

    monkeypatch.setattr(detectors, "DetectionModel", build)
