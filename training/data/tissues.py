"""Find air and bone in a volume, and take its contrast out."""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from mmga.inference.data.geometry import Image
from mmga.training.data.body import GLAND, Labels, Organ

FAT_HU = -100.0
_PLAIN_HU = {
    Organ.LIVER: 56,
    Organ.SPLEEN: 47,
    Organ.RIGHT_KIDNEY: 33,
    Organ.LEFT_KIDNEY: 33,
    Organ.AORTA: 42,
    Organ.VENA_CAVA: 40,
    Organ.PORTAL_VEIN: 40,
    Organ.PANCREAS: 38,
}
_PLAIN_TISSUE_HU = 42.0
_PLAIN_GLAND_HU = 30.0
_CLIPPED_SLACK_HU = 10
"""A clipped volume that was stored as JPEG has ripples this high on its floor."""


def blur(volume: Image, sigma_px: float) -> Image:
    """Smooth each slice within its plane."""
    return np.stack([cv2.GaussianBlur(each, (0, 0), sigma_px) for each in volume]).astype(np.float32, copy=False)


def noise_in(hu: Image, smooth: Image) -> float:
    """The deviation of the noise in even soft tissue. ``smooth`` is ``hu``, blurred by one pixel."""
    tissue = (smooth > 20) & (smooth < 200) & (np.abs(blur(hu, 2.5) - smooth) < 10)
    return 1.9 * float(np.median(np.abs(hu - smooth)[tissue])) if tissue.any() else 0.0


def _morph(mask: NDArray[np.bool_], operation: int, radius_px: int) -> NDArray[np.bool_]:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius_px + 1,) * 2)
    return np.stack([cv2.morphologyEx(each, operation, disc) for each in mask.view(np.uint8)]).view(np.bool_)


def restore_air(hu: Image) -> Image:
    """In a volume clipped to soft tissue, wide areas at the floor are air. Noise must not lift them into the window."""
    floor = hu.min()
    if floor < -500:
        return hu
    return np.where(_morph(hu < floor + _CLIPPED_SLACK_HU, cv2.MORPH_OPEN, 3), np.float32(-900), hu)


def find_bone(smooth: Image, labels: Labels) -> NDArray[np.bool_]:
    """Dense voxels outside the organs, closed into solids. Thin vessels with contrast drop out."""
    free = ~_morph(labels > 0, cv2.MORPH_DILATE, 2)
    solid = _morph((smooth > 165) & free, cv2.MORPH_CLOSE, 5).view(np.uint8)
    for each in solid:
        cv2.drawContours(each, cv2.findContours(each, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], -1, 1, cv2.FILLED)
    pieces, _ = ndimage.label(_morph(solid.view(np.bool_), cv2.MORPH_OPEN, 1))
    # Bone has a cortex; an enhanced vessel or bowel loop rarely has so much that is this dense.
    cortex = np.bincount(pieces[smooth > min(260, smooth.max() - 15)], minlength=pieces.max() + 1)
    cortex[0] = 0
    bone = (cortex > 150)[pieces].view(np.uint8)
    # Closing along z takes in the discs, and the vertebral bodies whose thin cortex left them open.
    bridged = cv2.morphologyEx(bone.reshape(len(bone), -1), cv2.MORPH_CLOSE, np.ones((13, 1), np.uint8))
    return np.asarray((bone | (bridged.reshape(bone.shape) & (smooth > 50))).astype(np.bool_) & free)


def remove_contrast(hu: Image, smooth: Image, labels: Labels) -> Image:
    """Take each organ down to its unenhanced density, and keep the noise."""
    targets = np.full(256, _PLAIN_TISSUE_HU, np.float32)
    targets[list(_PLAIN_HU)] = list(_PLAIN_HU.values())
    target = blur(targets[labels], 1.0)
    # Scaling from fat keeps the partial volume at the edges of thin things, which a ceiling alone would thicken.
    nearby = blur(np.stack([cv2.dilate(each, np.ones((3, 3), np.uint8)) for each in smooth]), 1.0)
    excess = np.maximum(np.minimum(nearby, smooth + 70) - target - 12, 0)
    scaled = smooth - np.maximum(smooth - FAT_HU, 0) * excess / (target + 12 + excess - FAT_HU)
    enhancement = smooth - np.minimum(scaled, target + 0.1 * (smooth - target).clip(0, 60))
    for organ in GLAND.values():
        gland = labels == organ.value
        if gland.any():
            gain = max(1 - (_PLAIN_GLAND_HU - FAT_HU) / (np.percentile(smooth[gland], 85) - FAT_HU), 0)
            share = blur(gland.astype(np.float32), 1.0).clip(0, 0.5) * 2
            enhancement += share * (np.maximum(smooth - FAT_HU, 0) * gain - enhancement)
    soft = 1 - (blur((labels == Organ.BONE.value).astype(np.float32), 1.0) * 2).clip(0, 1)
    # Sharp edges of what was bright would otherwise stay behind as rings.
    detail = hu - smooth
    ringing = (detail - detail.clip(-18, 18)) * (blur(enhancement, 1.5) / 40).clip(0, 0.8)
    return np.asarray(hu - (enhancement + ringing) * soft, np.float32)
