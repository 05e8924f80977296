"""The table ``[cluster]``, as people type it."""

from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import make_url

from mmga.common.errors import MmgaError
from mmga.conf.cluster import Cluster, shown
from mmga.conf.settings import load_settings


@given(st.text("ab:/@#?&[] é", min_size=1))
def test_any_password_is_read_whole_and_never_shown(password):
    cluster = Cluster(
        database_url=f" postgres://mmga:{password}@db:5432/mmga?sslmode=require",
        broker_url=f"redis://:{password}@[::1]",
    )
    assert make_url(cluster.database_url.get_secret_value()).password == password
    assert unquote(urlsplit(cluster.broker_url.get_secret_value()).password) == password
    assert [shown(cluster.database_url), shown(cluster.broker_url)] == ["postgresql://db:5432/mmga", "redis://[::1]"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('database_url = "mysql://mmga:hush@db/mmga"', "should be a URL such as"),
        ('database_url = "postgresql://mmga:hush@db"', "should be a URL such as"),
        ('database_url = "postgresql://db:5432/mmga?password=a@hush/x"', "password before the host"),
        ('broker_url = "redis://:hush"', "should be a URL such as"),
        ('broker_url = "redis://:hush@broker/zero"', "should be a URL such as"),
        ("broker_url = redis://:hush@broker", "not valid TOML"),
        ('trusted_certificates = "ca.crt"', "needs a broker_url that starts with rediss"),
    ],
)
def test_a_wrong_value_is_explained_and_not_quoted(tmp_path, line, complaint):
    path = tmp_path / "mmga.toml"
    path.write_text(f"[cluster]\n{line}\n")
    with pytest.raises(MmgaError, match=complaint) as raised:
        load_settings(path)
    assert "hush" not in str(raised.value)


def test_a_node_refuses_a_broker_beside_sqlite(idle_rig):
    with pytest.raises(MmgaError, match="SQLite is not safe on shared storage"):
        idle_rig.start(cluster={"broker_url": "redis://127.0.0.1:1"})
