import re
import tomllib
from pathlib import Path

import pytest

from mmga.common.errors import MmgaError
from mmga.conf import schema
from mmga.conf.settings import DEFAULT_FILE, Settings, load_settings

EXAMPLE = """\
[node]
ae_title = "MMGA"
port = 11112                # host defaults to 127.0.0.1
data_dir = "/var/lib/mmga"

[inference]
operating_point = "A"       # A, B, C or a number between 0 and 1

[console]
port = 8080

[[destinations]]
name = "pacs"
ae_title = "PACS"
host = "127.0.0.1"
port = 4242
"""
PACS = '[[destinations]]\nae_title = "PACS"\nhost = "127.0.0.1"\nport = 104\n'
WEB = '[[destinations]]\nkind = "dicomweb"\nurl = "https://pacs.example/web"\n'
RULE = '[[rules]]\nname = "one"\naction = "skip"\n'


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "site.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "site.toml")

    return load


def test_the_example_is_a_whole_file(load):
    settings = load(EXAMPLE)
    assert (settings.node.host, settings.node.data_dir) == ("127.0.0.1", Path("/var/lib/mmga"))
    assert settings.effective_destinations == (
        schema.DimseDestination(name="pacs", ae_title="PACS", host="127.0.0.1", port=4242),
    )


def test_the_default_file_holds_the_defaults_but_starts_silent(load):
    assert load_settings(DEFAULT_FILE) == Settings(node={"silent": True})
    assert not load(EXAMPLE).node.silent


def test_the_default_file_shows_every_key_and_its_examples_are_valid(load):
    text = re.sub(r"(?m)^#(?=\S)", "", DEFAULT_FILE.read_text())
    settings = load(text)
    shown = tomllib.loads(text)
    assert set(shown) == set(Settings.model_fields)
    for name, entries in shown.items():
        tables = getattr(settings, name)
        entries, tables = (entries, tables) if isinstance(entries, list) else ([entries], [tables])
        keys = {key for table in tables for key in type(table).model_fields}
        assert {key for entry in entries for key in entry} == keys - {"token", "token_file"}
    assert 'token = "' in text


def test_with_no_file_the_data_folder_is_the_users_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert load_settings().effective_destinations[0].path == tmp_path / ".local/state/mmga/results"


def test_the_file_in_the_working_folder_is_read_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mmga.toml").write_text('[node]\ndata_dir = "data"')
    assert load_settings().node.data_dir == tmp_path / "data"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE,
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace('"A"', '" a "'),
        EXAMPLE.replace("4242", '"4242"'),
        EXAMPLE.replace('"PACS"', '"PACS "'),
        EXAMPLE + 'kind = "DIMSE"',
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize("typed", ["0.4", '"0.4"'])
def test_the_operating_point_may_be_a_number(load, typed):
    assert load(f"[inference]\noperating_point = {typed}").inference.operating_point == 0.4


def test_paths_start_from_the_file_or_from_home(load, tmp_path):
    settings = load('[inference]\nbundle = "~/w"\n[[destinations]]\nkind = "folder"\npath = "out"')
    assert (settings.inference.bundle, settings.effective_destinations[0].path) == (Path.home() / "w", tmp_path / "out")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[node]\nprot = 1", "unknown key 'node.prot'"),
        ("[nodes]\nport = 1", "unknown key 'nodes'"),
        ("[node]\nport = 70000", "node.port = 70000"),
        ("[node]\nport = true", "node.port = True"),
        ('[node]\nae_title = "SEVENTEEN_LETTERS"', "node.ae_title"),
        ('[node]\ndata_dir = ""', "node.data_dir"),
        ('[node]\nhost = "0.0.0.0"', "[[senders]]"),
        ("[node]\ntls = true", "[tls]"),
        ("[node]\nae_title = MMGA\n", "line 2, column 12): 'ae_title = MMGA'"),
        ("[node]\nport =\u00a0104\n", r"'port =\xa0104'"),
        ('[node]\nae_title = "MMGA', """'ae_title = "MMGA'"""),
        (EXAMPLE + '[node]\nhost = "::1"\n', "'[node]'. Put these keys under the heading that is there already"),
        (EXAMPLE + "#" + PACS, 'its heading does not start with "#"'),
        ("[node]\nsilent = False\n", "true and false are in lower case"),
        ("[node]\nae_title = \u201cMMGA\u201d\n", '"straight quotes"'),
        ("[[node]]\nport = 1", "node should be a table"),
        ('[inference]\noperating_point = "D"', "inference.operating_point = 'D'"),
        ("[inference]\noperating_point = 1", "inference.operating_point = 1"),
        ("[inference]\noperating_point = nan", "inference.operating_point"),
        ('[inference]\ndevice = "gpu"', "inference.device = 'gpu'"),
        ("[timing]\nwait_s = 0.5", "timing.wait_s"),
        ('[[senders]]\nae_title = "CT"\nhost = "scanner"', "senders[1].host = 'scanner'"),
        ('[[destinations]]\nkind = "fax"', "destinations[1]: kind = 'fax' is not supported"),
        (PACS + 'objects = ["gsps"]', 'should include "sr" or "sc"'),
        (PACS + "verdicts = []", "should list at least one"),
        (PACS + 'verdicts = ["flaged"]', "destinations[1].verdicts[1] = 'flaged'"),
        (WEB + 'username = "me"', "username and password go together"),
        (RULE + 'header = {StudyDescripton = "x"}', "'StudyDescripton' is no DICOM keyword"),
        (RULE + RULE.replace("one", "two"), "'one' has no condition"),
        (RULE.replace("skip", "analyze"), 'none has action = "skip"'),
        ('[[destinations]]\nkind = "folder"', "destinations[1].path is missing"),
        ('[destinations]\nname = "pacs"', "[[destinations]]"),
        (PACS.replace("ae_title", "aet"), "unknown key 'destinations[1].aet'"),
        (PACS.replace("127.0.0.1", "127.0.0.1:104"), "destinations[1].host"),
        (PACS.replace("104", "0"), "destinations[1].port = 0"),
        (PACS + PACS, "two have name = 'pacs'"),
    ],
)
def test_a_wrong_file_gets_one_line_that_names_the_cause(load, text, cause):
    with pytest.raises(MmgaError) as error:
        load(text)
    assert cause in str(error.value)
    assert "\n" not in str(error.value)


def test_an_unreadable_file_is_named(load, tmp_path):
    with pytest.raises(MmgaError, match="save it as UTF-8"):
        load(EXAMPLE, "utf-16")
    with pytest.raises(MmgaError, match=r"absent\.toml: No such file"):
        load_settings(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    "text", [WEB + "password = hunter2", WEB + 'token = "hunter2\\n!"', WEB.replace("//", "//me:hunter2@")]
)
def test_no_error_quotes_a_credential(load, text):
    with pytest.raises(MmgaError) as error:
        load(text)
    assert "hunter2" not in str(error.value) + repr(load(WEB + 'token = "hunter2"'))
