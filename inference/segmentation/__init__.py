"""The U-Net, which outlines a gland and its lesion."""
