"""What the headers say about contrast in the blood (PS3.3 C.7.6.4, C.7.6.4b, C.7.6.16.2.12)."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from mmga.inference.data.study import ContrastTags
from mmga.inference.dicom.image_type import words
from mmga.inference.dicom.tags import Tags


def _any_of(pattern: str, *, unspaced: str = "(?!)") -> re.Pattern[str]:
    return re.compile(rf"\b({pattern})\b|{unspaced}")


_CONTRAST = r"[CK]ONTRAST\w*|" + "контраст".upper() + r"\w*"
_AGENT = rf"(I ?V )?({_CONTRAST}|CONTR?|CON|CM|KM|MDC|INJ\w*|I ?V)"
_WITH = r"WITH|W|POST|MIT|AVEC|CON|COM|MET|MED"
_WITHOUT = r"WITHOUT|W ?O|PRE|OHNE|SANS|SIN|SEM|SENZA|ZONDER|UTAN|UDEN|UTEN|BEZ|БЕЗ"
_AND = r" ?((AND|UND|ET|Y|E|EN|OCH|OG) )?"
_PLAIN = _any_of(
    rf"({_WITHOUT}|NON?) ?{_AGENT}|(WITHOUT|W ?O|PRE)$|(UN|NON ?)ENHANCED|PLAIN|NAT[IY][VWF]\w*|NCCT|NECT|TNC"
    r"|BASALE?|BLANCO|НАТИВ\w*",
    unspaced="単純|非造影|平扫|平掃",
)
_BOTH = _any_of(rf"({_WITH}){_AND}({_WITHOUT})|({_WITHOUT}) {_AND}(?!CON$)({_WITH})")
_ENHANCED = _any_of(
    rf"{_CONTRAST}|KM|MDC|I ?V|INJECT\w*|ENHANCED|CE|CECT|CTA|ANGIO\w*|(W|WITH|POST) ?(C|CON|CONT)"
    r"|ART|ARTERI\w+|VENOUS|VENOS\w*|VEINEU\w+|PORTAL\w*|PVP?|DELAY\w*|TARDI\w+|SPAT|SPATPHASE"
    r"|NEPHRO(GRA|GEN)\w*|EXCRET\w+|UROGRA\w+|WASH ?OUT",
    unspaced="造影|增强|增強",
)
_VIRTUAL = _any_of(
    r"VNC(?!A)\w*|VUE|VNI|VIRTU\w+ (?!NON? ?CALC)(N[OA]|UN|PLAIN|SANS|SIN)\w*|MAT REMOVED|WATER IODINE|MSI"
    r"|IODINE (REMOV|SUPPRESS|SUBTRACT)\w*|(SUPPRESSED|SUBTRACTED) IODINE",
    unspaced="仮想単純|虚拟平扫",
)
_MATERIAL = _any_of(
    r"(CA|CALCIUM|KALZIUM|HAP) ?(SUPP?|REMOV|SUBTR)\w*|VNCA\w*|(VIRTU\w+ )?NON? ?CALCIUM|(BONE )?MARROW|BONE REMOV\w+"
    r"|(WATER|FAT) (CALCIUM|HAP|HYDROXYAPATITE|FAT|WATER)|(IODINE|CALCIUM|HAP) (NO )?WATER|URIC ACID|GOUT"
    r"|(IODINE|JOD) ?(MAP|DENSITY|OVERLAY|KARTE)|Z ?EFF\w*|EFF\w* Z|ELECTRON DENSITY|RHO Z|CONTRAST ENH STRUCTURES"
    r"|PURE ?(LUMEN|CALCIUM)"
)
_MODIFIED_HU = re.compile(r"\bHU ?\*", re.IGNORECASE)
"""Philips's mark on values that only look like HU: "Calcium Suppression 25 Index[HU*]"."""
_SPECTRAL = _any_of(r"VMI\d*|MONO(E\w*|CHROMATIC|PLUS)?|\w*KEV|GSI|SPECTRAL|SPP|SBI|DECT|DE|DUAL ENERGY|VIRTU\w+")
_CONVENTIONAL = _any_of(r"[CK]ONVENTION\w+")
_VEIN = _any_of(r"I ?V|INTRA ?(VEN|ART|VASC)\w*|I ?A")
_NOT_BY_VEIN = _any_of(
    r"ORAL\w*|P ?O|PER OS|RECTAL\w*|ENTER\w+|BARIUM\w*|GASTRO\w+|READI ?CAT|VOLUMEN|WATER"
    r"|INTRA ?THE[CK]AL\w*|\w*MYELO(GRA\w+)?|DISCOGRA\w+"
)
_NO_AGENT = re.compile(r"|NONE?|NO|N ?A|NIL|KEINE?|0+")


class Bolus(NamedTuple):
    """One agent."""

    agent: str = ""
    route: str = ""
    dosed: bool = False
    """A volume or a time of injection is recorded. A protocol can name an agent on all its series."""


def read_contrast(tags: Tags) -> ContrastTags:
    """Give what one image's header says about contrast. A damaged header is unclear."""
    try:
        boluses = _boluses(tags)
        before = tags.text("ContrastBolusAgentAdministered") == "NO" and len(boluses) <= 2
        return classify_contrast(
            tags.text("SeriesDescription"),
            study=f"{tags.text('StudyDescription')}\n{tags.text('ProtocolName')}",
            image_type=f"{tags.text('ImageType')} {tags.text('FrameType')}",
            comments=tags.text("ImageComments"),
            multi_energy=tags.text("MultienergyCTAcquisition") == "YES",
            boluses=() if before else boluses,
        )
    except Exception:  # pydicom has no one class for damage, and damage here must not cost the image
        return ContrastTags.UNCLEAR


def _boluses(tags: Tags) -> tuple[Bolus, ...]:
    """The image's own, then one for each coded agent."""

    def route(item: Tags) -> str:
        coded = (each.text("CodeMeaning") for each in item.items("ContrastBolusAdministrationRouteSequence"))
        return " ".join([item.text("ContrastBolusRoute"), *coded]).strip()

    def dosed(item: Tags) -> bool:
        amounts = ("ContrastBolusVolume", "ContrastBolusTotalDose", "ContrastBolusStartTime")
        return any(map(item.optional_number, amounts)) or tags.text("ContrastBolusAgentAdministered") == "YES"

    own = Bolus(tags.text("ContrastBolusAgent"), route(tags), dosed(tags))
    coded = [
        Bolus(item.text("CodeMeaning") or "an agent", route(item) or own.route, dosed(item) or own.dosed)
        for item in tags.items("ContrastBolusAgentSequence")
    ]
    return own._replace(dosed=own.dosed and not coded), *coded


@lru_cache(maxsize=256)
def classify_contrast(
    series: str = "",
    *,
    study: str = "",
    image_type: str = "",
    comments: str = "",
    multi_energy: bool = False,
    boluses: tuple[Bolus, ...] = (),
) -> ContrastTags:
    """``study`` has a line for each description that the series shares with others, and so can only raise a doubt.

    >>> classify_contrast("Abdomen nativ", boluses=(Bolus("Ultravist"),)).name
    'PLAIN'
    """
    own = _plain_words(f"{image_type} {series} {comments}")
    if _MATERIAL.search(_plain_words(f"{image_type} {series}")):
        return ContrastTags.MATERIAL
    if _VIRTUAL.search(own):
        return ContrastTags.VIRTUAL
    if _MODIFIED_HU.search(f"{series} {comments}"):
        return ContrastTags.MATERIAL
    # "De" is a word in several languages. As dual energy, it leads the description or stands in the image type.
    named = re.sub(r"(?<=.) DE\b", "", _plain_words(series)) + " " + words(image_type)
    if (multi_energy or _SPECTRAL.search(named)) and not _CONVENTIONAL.search(named):
        return ContrastTags.SPECTRAL
    described = _described(series)
    recorded = max(map(_recorded, boluses), default=ContrastTags.SILENT)
    if described is not ContrastTags.ENHANCED and ("KEV" in own or _VIRTUAL.search(_plain_words(study))):
        described = ContrastTags.UNCLEAR  # A virtual series is often called no more than "non-contrast".
    if described is ContrastTags.PLAIN:
        return ContrastTags.UNCLEAR if recorded is ContrastTags.ENHANCED else described
    shared = min(max(map(_described, study.split("\n"))), ContrastTags.UNCLEAR)
    return max(described, recorded, shared, ContrastTags.SILENT)


def _described(description: str) -> ContrastTags:
    text = _plain_words(description)
    if _NOT_BY_VEIN.search(text) and not _VEIN.search(text):
        text = re.sub(rf"\b{_AGENT}\b", "", text)
    plain = _PLAIN.search(text)
    enhanced = _ENHANCED.search(_PLAIN.sub("", text))
    if _BOTH.search(text) or (plain and enhanced):
        return ContrastTags.UNCLEAR
    if plain:
        return ContrastTags.PLAIN
    return ContrastTags.ENHANCED if enhanced else ContrastTags.SILENT


def _recorded(bolus: Bolus) -> ContrastTags:
    agent = _plain_words(bolus.agent)
    route = _plain_words(bolus.route)
    both = f"{agent} {route}"
    if _NOT_BY_VEIN.search(both) and not _VEIN.search(both):
        # Without a route, a list of agents may hold one for the vein too.
        listed = not _NOT_BY_VEIN.search(route) and re.search(r"[&+,/\\]| AND ", bolus.agent.upper())
        return ContrastTags.UNCLEAR if listed else ContrastTags.SILENT
    if bolus.dosed:
        return ContrastTags.ENHANCED
    named = not (_NO_AGENT.fullmatch(agent) or _PLAIN.fullmatch(agent)) or _VEIN.search(route)
    return ContrastTags.NAMED if named else ContrastTags.SILENT


def _plain_words(text: str) -> str:
    """Without accents, and with "C+" and "C-" spelt out."""
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text)).upper()
    text = re.sub(r"\+ ?C\b(?![- ]?SPINE)|\bC ?\+", " CONTRAST ", text)
    return words(re.sub(r"\bC-(?!\w)|(?<!\w)-C\b", " PLAIN ", text))
