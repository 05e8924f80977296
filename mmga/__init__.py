"""A DICOM node that looks at the adrenal glands on spine CT. Research software, not a medical device."""
