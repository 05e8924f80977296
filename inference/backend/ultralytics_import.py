"""The one place that imports ultralytics, kept from the network, the home folder and the rest of the process."""

import os
import tempfile

import PIL.Image
import torch

__all__ = ["Conv", "DetectionModel", "make_anchors", "v8DetectionLoss"]

_environment = dict(os.environ)
_open = PIL.Image.open
_save = torch.save

# It writes a settings file as it is imported, and reads the rest of these as it runs.
with tempfile.TemporaryDirectory(prefix="mmga-") as _settings:
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=_settings)
    from ultralytics.nn.modules import Conv
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils.loss import v8DetectionLoss
    from ultralytics.utils.tal import make_anchors

# Undo its patches: its Image.open installs packages, and its OMP_NUM_THREADS=1 would slow every child process.
PIL.Image.open = _open
torch.save = _save
for _name in {"OMP_NUM_THREADS", "YOLO_CONFIG_DIR"} - _environment.keys():
    del os.environ[_name]
