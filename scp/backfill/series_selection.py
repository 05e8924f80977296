"""Which of a study's series are worth fetching, and in what order, by what the archive tells of them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from mmga.inference.dicom.body_parts import elsewhere
from mmga.inference.dicom.image_type import why_declined, words
from mmga.inference.dicom.kernels import read_kernel
from mmga.inference.dicom.planes import is_axial, read_normal
from mmga.inference.dicom.syntaxes import CT_IMAGE, SOP_CLASSES
from mmga.inference.dicom.tags import InputError, Tags
from mmga.scp.backfill.archive import Archive, FindResponse, Match, is_uid, whole_number
from mmga.scp.backfill.study_query import StudyMatch
from mmga.scp.net.errors import PeerError, PeerUnreachableError

_OF_SERIES = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesDescription",
    "NumberOfSeriesRelatedInstances",
    "BodyPartExamined",
)
_OF_IMAGES = (
    "SOPInstanceUID",
    "SOPClassUID",
    "ImageType",
    "ImageOrientationPatient",
    "ConvolutionKernel",
    "Manufacturer",
    "SliceThickness",
)
_SAMPLE = 20
"""More than one, since a stack may start with a localizer and a reformat with an axial key image."""
_NO_STACK = re.compile(
    r"\b(SCOUTS?|TOPO(GRAMM?)?|LOCALI[SZ]ERS?|SURVIEW|SCANO(GRAM)?|DOSE (REPORT|INFO|RECORD|SUMMARY)|PATIENT PROTOCOL"
    r"|SCREEN ?(SAVE|SHOT)S?|MIPS?|MINIP|VRT?|3D)\b"
)
_OTHER_PLANE = re.compile(r"\b(SAG|SAGIT+ALS?|COR|CORONALS?|KOR)\b")
_AXIAL = re.compile(r"\b(AX|AXIALS?|TRA|TRANS|TRANSVERS(E|AL))\b")
_BEST_THICKNESS_MM = 2
_LENGTH_STEP_MM = 50


@dataclass(frozen=True)
class SeriesMatch:
    """A series that may hold an axial stack. A lower ``rank`` is better."""

    uid: str
    description: str
    count: int | None
    rank: tuple[float, ...]


@dataclass(frozen=True)
class FetchPlan:
    """The series of a study to fetch, and a note if some may be missing."""

    series: list[SeriesMatch]
    """The best first."""
    caveat: str = ""


def plan(archive: Archive, study: StudyMatch) -> FetchPlan:
    """Ask the archive for a study's series, and rank them. Raises :class:`PeerError` if it lists none.

    Headers count before descriptions. A series of which nothing is known may be the right one, so it is kept.
    """
    matches, is_cut = list_series(archive, study)
    listed = ct_series(matches)
    likely = [match for match in listed if not _is_described_as_no_stack(match)]
    unlikely = [match for match in listed if match not in likely]
    chosen = _judge_all(archive, study, likely) or _judge_all(archive, study, unlikely)
    is_short = is_cut or len(matches) < (study.series_count or 0)
    caveat = f"the archive listed only {len(matches)} of its series" if is_short else ""
    return FetchPlan(sorted(chosen, key=lambda series: (series.rank, series.uid)), caveat)


def list_series(archive: Archive, study: StudyMatch) -> FindResponse:
    """Every series of a study. Raises :class:`PeerError` if the archive lists none."""
    if not is_uid(study.uid):
        raise PeerError("it lists the study under an invalid UID")
    response = archive.find("SERIES", {"StudyInstanceUID": study.uid}, _OF_SERIES)
    if not response.matches:
        raise PeerError("it lists no series of the study")
    return response


def ct_series(matches: Sequence[Match]) -> list[Match]:
    """Those that may be of CT and can be asked for, each once."""
    unique = {match["SeriesInstanceUID"]: match for match in matches if match["Modality"].upper() in ("CT", "")}
    return [match for uid, match in unique.items() if is_uid(uid)]


def _judge_all(archive: Archive, study: StudyMatch, listed: Sequence[Match]) -> list[SeriesMatch]:
    judged = (judge(match, sample_images(archive, study, match)) for match in listed)
    return [series for series in judged if series]


def sample_images(archive: Archive, study: StudyMatch, series: Match) -> list[Match]:
    """The first few images of a series, for :func:`judge`. Empty if the archive does not list them."""
    keys = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": series["SeriesInstanceUID"]}
    try:
        return archive.find("IMAGE", keys, _OF_IMAGES, limit=_SAMPLE).matches
    except PeerUnreachableError:
        raise
    except PeerError:  # An archive need not serve these keys.
        return []


def judge(series: Match, images: Sequence[Match]) -> SeriesMatch | None:
    """Rank a series by its own match and those of some of its ``images``. None if it holds no axial stack."""
    count = whole_number(series["NumberOfSeriesRelatedInstances"])
    description = series["SeriesDescription"]
    usable = [tags for tags in (_tags({**series, **image}) for image in images or [{}]) if _may_be_axial(tags)]
    if not usable:
        return None
    tags = usable[len(usable) // 2]
    is_known_axial = bool(tags.text("ImageOrientationPatient"))
    is_tiny = count is not None and count <= 2 and tags.text("SOPClassUID") in (CT_IMAGE, "")
    if (is_tiny and tags.text("SOPClassUID")) or (_is_described_as_no_stack(series) and not is_known_axial):
        return None
    thickness_mm = tags.optional_number("SliceThickness") or 0
    rank = (
        is_tiny,
        elsewhere(series["BodyPartExamined"], description=description) is not None,
        read_kernel(tags),
        tags.text("ImageType").upper().startswith("DERIVED"),
        -(min(abs(thickness_mm), 100) * (count or 0) // _LENGTH_STEP_MM),
        abs(thickness_mm - _BEST_THICKNESS_MM),
        -(count or 0),
    )
    return SeriesMatch(series["SeriesInstanceUID"], description, count, rank)


def _is_described_as_no_stack(series: Match) -> bool:
    text = words(re.sub(r"[0-9]+(?![0-9D])", " ", series["SeriesDescription"].upper()))
    return bool(_NO_STACK.search(text) or (_OTHER_PLANE.search(text) and not _AXIAL.search(text)))


def _may_be_axial(tags: Tags) -> bool:
    if tags.text("SOPClassUID") not in (*SOP_CLASSES, "") or why_declined(tags):
        return False
    with suppress(InputError):
        return is_axial(read_normal(tags))
    return True


def _tags(values: Match) -> Tags:
    """As the reader would have them from a file, so that its own rules decide."""
    encoded = ((Tag(keyword), text.encode("ascii", "replace")) for keyword, text in values.items())
    return Tags.of(RawDataElement(tag, "CS", len(value), value, 0, False, True) for tag, value in encoded)
