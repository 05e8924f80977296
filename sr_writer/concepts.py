"""The coded concepts of a report that pydicom's dictionary lacks, and those that depend on a side or a verdict."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from mmga.inference.data.findings import Decision, Lesion, Side, SideFinding, Verdict
from mmga.inference.data.measurements import Contrast, Suggestion
from mmga.sr_writer import wording
from mmga.weights.manifest import Scorer

PRIVATE_SCHEME = "99MMGA"

# OHIF fails on an "Imaging Measurement Report" that has no coordinates, and shows any other title as text. The other
# titles of CID 7021, which is extensible, would name oncology, MR or PET.
TITLE_WITHOUT_BOX = Code("REPORT", PRIVATE_SCHEME, "Adrenal Screening Report")

QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
SOURCE = Code("260753009", "SCT", "Source")
PERCENT = Code("%", "UCUM", "Percent")
MILLILITRE = Code("ml", "UCUM", "ml")
BY_HU = Code("BY-HU", PRIVATE_SCHEME, "Share of pixels with the attenuation of fat")
EARLIER_LONG_AXIS = Code("EARLIER-LONG", PRIVATE_SCHEME, "Long axis in the earlier study")
AT_LEAST = Code("AT-LEAST", PRIVATE_SCHEME, "Long axis, at least")
CRANIOCAUDAL = Code("CRANIOCAUDAL", PRIVATE_SCHEME, "Craniocaudal extent")
THICKENING = Code("THICKENING", PRIVATE_SCHEME, "Thickening of the gland")
SEEN_SHARE = Code("SEEN-SHARE", PRIVATE_SCHEME, "Estimated share of the gland in the scan")
REPORT_SENTENCE = Code("SENTENCE", PRIVATE_SCHEME, "Sentence for the report")
SIDE_BY_HEADER = Code("HEADER-SIDE", PRIVATE_SCHEME, "Side by the header, which the anatomy contradicts")
CATEGORY = Code("CATEGORY", PRIVATE_SCHEME, "Suggested guideline category")
CONTRAST = Code("CONTRAST", PRIVATE_SCHEME, "Contrast enhancement of the scan")
CONTRAST_STATES = {state: Code(state.name, PRIVATE_SCHEME, state.capitalize()) for state in Contrast}
DECISION = Code("DECISION", PRIVATE_SCHEME, "Decision of the radiologist")
DECISIONS = {decision: Code(decision.value, PRIVATE_SCHEME, decision.capitalize()) for decision in Decision}

# Viewers label a box with its site but not its laterality, so the site names the side too.
GLAND = {
    Side.LEFT: Code("12003004", "SCT", "Left adrenal gland"),
    Side.RIGHT: Code("29392005", "SCT", "Right adrenal gland"),
}
LATERALITY = {Side.LEFT: codes.SCT.Left, Side.RIGHT: codes.SCT.Right}

# It is the flag that is present or absent: "Lesion: absent" would claim more than the model knows.
FLAG = {side: Code(f"FLAG-{side.name}", PRIVATE_SCHEME, f"Flag on the {side} adrenal gland") for side in Side}
FLAG_OF_UNCERTAIN_SIDE = Code("FLAG-UNCERTAIN", PRIVATE_SCHEME, "Flag on an adrenal gland of uncertain side")
PRESENCE = {
    Verdict.FLAGGED: codes.SCT.Present,
    Verdict.NOT_FLAGGED: codes.SCT.Absent,
    Verdict.NOT_ASSESSED: codes.SCT.Undetermined,
}


def gland(side: Side, finding: SideFinding) -> Code:
    """Give the site of a finding. That of a flag whose side is uncertain names no side."""
    return codes.SCT.AdrenalGland if finding.side_uncertain else GLAND[side]


def finding_type(lesion: Lesion) -> Code:
    """Give what kind of finding a lesion is."""
    return THICKENING if lesion.thickening else codes.SCT.Lesion


def second_opinion(scorer: Scorer) -> Code:
    """Give the concept name of a second opinion's score."""
    return Code(f"SCORE-{scorer.upper()}", PRIVATE_SCHEME, f"Second opinion: {scorer} score")


def category(suggestion: Suggestion) -> Code:
    """Give the code of a guideline's category."""
    meaning = wording.ascii_only(f"{suggestion.guideline}: {suggestion.category}")
    return Code(suggestion.category, PRIVATE_SCHEME, meaning[:64])
