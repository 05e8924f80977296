"""What the docs promise of the node, tried on one."""

import re

from pydicom.uid import AllTransferSyntaxes, CTImageStorage, ImplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, NonPatientObjectPresentationContexts, build_context
from pynetdicom.sop_class import PatientRootQueryRetrieveInformationModelFind, StorageCommitmentPushModel, Verification

from mmga.conf.settings import DEFAULT_FILE, load_settings
from mmga.inference.dicom.syntaxes import PRIVATE_SYNTAXES
from mmga.scp.net.association import associate
from support.node import TESTS
from support.node_toy import scan

DOCS = TESTS.parent / "docs"


def stated(heading):
    section = (DOCS / "conformance.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"`(1\.[23]\.[\d.]+)`", section)


def accepted(port, proposals):
    """Of (SOP class, transfer syntaxes), the (SOP class, transfer syntax) that the node takes."""
    taken = []
    for start in range(0, len(proposals), 128):
        ae = AE()
        ae.requested_contexts = [build_context(*proposal) for proposal in proposals[start : start + 128]]
        with associate(ae, ("127.0.0.1", port), called="MMGA", tls=None, connections=set()) as assoc:
            taken += [(context.abstract_syntax, *context.transfer_syntax) for context in assoc.accepted_contexts]
    return taken


def test_the_node_accepts_just_what_the_statement_says(rig):
    classes = stated("Accepted and served")
    syntaxes, port = stated("Accepted transfer syntaxes"), rig.node.port
    storage = {
        context.abstract_syntax for context in AllStoragePresentationContexts + NonPatientObjectPresentationContexts
    }
    known = [*storage, Verification, PatientRootQueryRetrieveInformationModelFind, StorageCommitmentPushModel]
    taken = {pair[0] for pair in accepted(port, [(each, ImplicitVRLittleEndian) for each in known])}
    assert taken == storage | set(classes)
    offered = [(CTImageStorage, each) for each in (*AllTransferSyntaxes, *PRIVATE_SYNTAXES)]
    assert {pair[1] for pair in accepted(port, offered)} == {*syntaxes}
    pairs = [(sop_class, syntax) for sop_class in classes for syntax in syntaxes]
    assert accepted(port, pairs) == pairs
    choices = [(CTImageStorage, syntaxes[first:][::-1]) for first in range(len(syntaxes))]
    assert [pair[1] for pair in accepted(port, choices)] == syntaxes


def test_the_node_proposes_just_what_the_statement_says(rig, pacs):
    proposed = []
    pacs.greet = lambda event: proposed.extend(event.assoc.requestor.primitive.presentation_context_definition_list)
    rig.send(scan(left=20), then_s=1)
    uids = {uid for context in proposed for uid in (context.abstract_syntax, *context.transfer_syntax)}
    assert uids == set(stated("Proposed"))


def test_the_docs_explain_every_key_and_their_examples_load(tmp_path):
    page = (DOCS / "configuration.md").read_text()
    assert [key for key in re.findall(r"(?m)^#?(\w+) =", DEFAULT_FILE.read_text()) if f"`{key}`" not in page] == []
    for example in re.findall(r"(?s)```toml\n(.*?)```", page + (DOCS / "node.md").read_text()):
        (tmp_path / "example.toml").write_text(example)
        assert load_settings(tmp_path / "example.toml").effective_destinations[0].port == 4242
