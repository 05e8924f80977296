"""``mmga train --recipe paper``: VGG-16, five YOLOv3 and the DGCNN, as published."""
