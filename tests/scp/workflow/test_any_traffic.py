"""However a study's copies come, it ends in the report that one clean send gives, and every view shows that report."""

import os
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from support.console import open_console
from support.node_hl7 import observations
from support.node_toy import ROOT, SLICES, scan
from support.node_views import console_views, hl7_view, sr_view

EXAMPLES = int(os.environ.get("MMGA_TRAFFIC_EXAMPLES", 15))
ALL = frozenset(range(SLICES))
PARTS = st.just(ALL) | st.frozensets(st.sampled_from(sorted(ALL)), min_size=1)
STRAYS = st.frozensets(st.sampled_from([1, 2, 5]), min_size=1)
ROUTES = st.sampled_from([{}, {"IssuerOfPatientID": "HOME"}, {"AccessionNumber": ""}, {"PatientName": ""}])
SCOUT = {"series": 9, "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
PAUSES_S = st.sampled_from([0, 1, 61])


@dataclass(frozen=True)
class Details:
    PatientID: str
    AccessionNumber: str


class Traffic(RuleBasedStateMachine):
    """One study. The machine knows its true details, and which of its images the node has yet to get."""

    def __init__(self, site):
        super().__init__()
        self.site = site
        self.rig = site.rig
        self.study = next(site.numbers)
        self.truth = Details("SECRET-0", "A0")
        self.earlier = []
        self.nodules = {}
        self.lacking = ALL
        self.is_known = False
        """The whole series has come under its true details, so that no part can pass for a correction."""
        self.is_silent = False

    def send(self, numbers, details, pause_s=0, **attributes):
        images = scan(self.study, **self.nodules, **vars(details) | attributes)
        sender = "PACS" if "IssuerOfPatientID" in attributes else "CT"
        assert set(self.rig.store([images[number] for number in sorted(numbers)], calling=sender)) == {0}
        self.rig.advance(0)
        if pause_s:
            self.rig.advance(pause_s)

    @initialize(
        nodules=st.sampled_from([{"left": 20}, {"right": 30}, {"left": 20, "right": 30}, {}]),
        is_silent=st.booleans(),
        stray=st.none() | STRAYS,
        keyword=st.sampled_from(["PatientID", "AccessionNumber"]),
        first=PARTS,
        pause_s=PAUSES_S,
    )
    def begin(self, nodules, is_silent, stray, keyword, first, pause_s):
        self.nodules = nodules
        self.is_silent = is_silent
        if is_silent:
            self.restart()
        if stray:
            self.send(stray, self.truth, pause_s, **{keyword: "SECRET-STRAY"})
        self.copy(first, {}, pause_s)

    @rule(numbers=PARTS, route=ROUTES, pause_s=PAUSES_S)
    def copy(self, numbers, route, pause_s):
        self.send(numbers, self.truth, pause_s, **route)
        if "AccessionNumber" not in route:
            self.lacking -= numbers
            self.is_known |= not self.lacking

    @rule(accession=st.sampled_from(["", "SCOUT"]), pause_s=PAUSES_S)
    def scout(self, accession, pause_s):
        self.send({0}, self.truth, pause_s, AccessionNumber=accession, **SCOUT)

    @rule(numbers=PARTS, pause_s=PAUSES_S)
    def bone_series(self, numbers, pause_s):
        self.send(numbers, self.truth, pause_s, series=2, ConvolutionKernel="BONE")

    @precondition(lambda self: self.is_known)
    @rule(numbers=STRAYS, keyword=st.sampled_from(["PatientID", "AccessionNumber"]), pause_s=PAUSES_S)
    def stray(self, numbers, keyword, pause_s):
        self.send(numbers, self.truth, pause_s, **{keyword: "SECRET-STRAY"})

    @precondition(lambda self: self.is_known)
    @rule(keyword=st.sampled_from(["PatientID", "AccessionNumber"]), part=PARTS, pause_s=PAUSES_S)
    def correction(self, keyword, part, pause_s):
        self.earlier.append(self.truth)
        self.truth = replace(self.truth, **{keyword: f"{getattr(self.truth, keyword)}+"})
        self.send(part, self.truth, pause_s)
        if part != ALL:
            self.send(ALL - part, self.truth)
        self.lacking = frozenset()

    @precondition(lambda self: self.earlier)
    @rule(data=st.data(), numbers=PARTS, pause_s=PAUSES_S)
    def retry_under_old_details(self, data, numbers, pause_s):
        self.send(numbers, data.draw(st.sampled_from(self.earlier)), pause_s)

    @rule()
    def restart(self):
        self.rig.start(node={"silent": self.is_silent}).advance(0)

    @rule()
    def purge(self):
        self.rig.advance(61)
        self.rig.advance(4 * 86400)
        if not self.is_known:
            self.lacking = ALL

    @precondition(lambda self: self.is_silent)
    @rule(route=ROUTES)
    def go_live(self, route):
        """What was withheld is sent when its series comes again."""
        self.is_silent = False
        self.restart()
        self.copy(ALL, route, 0)

    def teardown(self):
        if self.is_silent:
            self.go_live({})
        if self.lacking and not self.is_known:
            self.copy(self.lacking, {}, 0)
        self.rig.advance(61)
        uid = f"{ROOT}.{self.study}"
        order = (self.truth.PatientID, self.truth.AccessionNumber)
        expected = (*order, *self.site.clean_verdicts(**self.nodules))
        assert sr_view(self.site.last_sr(uid)) == expected
        assert console_views(self.site.client, uid) == {expected}
        messages = [each for each in self.site.ris.messages if observations(each)["MMGA-STUDY"] == uid]
        assert [view for view in map(hl7_view, messages) if view[1] == self.truth.AccessionNumber][-1] == expected
        last_by_order = {hl7_view(message)[:2]: message for message in messages}
        del last_by_order[order]
        assert all("RETRACTION" in observations(message)["MMGA-IMPRESSION"] for message in last_by_order.values())


class Site:
    def __init__(self, rig, pacs, ris, client):
        self.rig = rig
        self.pacs = pacs
        self.ris = ris
        self.client = client
        self.numbers = count(1)
        self.clean_verdicts = cache(self._clean_verdicts)

    def last_sr(self, study_uid):
        return [report for report in self.pacs.reports if report.StudyInstanceUID == study_uid][-1]

    def _clean_verdicts(self, **nodules):
        study = next(self.numbers)
        self.rig.send(scan(study, **nodules), then_s=1)
        return sr_view(self.last_sr(f"{ROOT}.{study}"))[2:]


def test_any_traffic_ends_in_the_report_of_one_clean_send(idle_rig, pacs, ris):
    idle_rig.destinations = [pacs.destination, ris.destination]
    rig = idle_rig.start()
    limits = settings(
        max_examples=EXAMPLES,
        stateful_step_count=8,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # A story is short, and each try takes seconds.
        suppress_health_check=list(HealthCheck),
    )
    with open_console(rig.settings) as console:
        site = Site(rig, pacs, ris, console.program())
        run_state_machine_as_test(lambda: Traffic(site), settings=limits)
