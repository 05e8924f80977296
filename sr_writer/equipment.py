"""The fixed header values by which a PACS rule can pick out result objects."""

from mmga.inference.data.findings import Verdict

MANUFACTURER = "mmga"
MODEL_NAME = "MMGA adrenal screening"
SERIAL_NUMBER = "0"  # Some classes require one, and software has none.

# Only one holds the word "flagged", so a rule that matches a part of the text cannot take one verdict for another.
SERIES_DESCRIPTIONS = {
    Verdict.FLAGGED: "MMGA adrenal FLAGGED",
    Verdict.NOT_FLAGGED: "MMGA adrenal no flag",
    Verdict.NOT_ASSESSED: "MMGA adrenal not assessed",
}
