import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from pydantic import ValidationError

from mmga.admin.console.access import accounts
from mmga.admin.console.app import ROUTE_MODULES
from mmga.admin.console.operations import monitoring
from mmga.admin.console.web.throttle import WINDOW_S, Throttle
from mmga.conf.settings import Settings, load_settings
from mmga.scp.ledger.connect import ledger_of
from mmga.scp.storage.data_dir import DataFolder
from support.commands import MMGA, write_config
from support.console import PASSWORD, fill, open_console


def first_link(console):
    with console.site.writing.begin() as tx:
        return accounts.first_link(tx, console.site.settings.console)


def use(client, link, password=PASSWORD):
    return client.post("/welcome", data={"code": urlsplit(link).fragment, "password": password, "again": password})


def log_in(client, password=PASSWORD, name="Admin ", **more):
    return client.post("/login", data={"name": name, "password": password, **more})


def routes():
    modules = [module for module in ROUTE_MODULES if module is not monitoring]
    for route in (route for module in modules for route in module.router.routes):
        if route.path not in ("/login", "/login/sso", "/login/sso/callback", "/welcome", "/welcome/check"):
            yield min(route.methods), re.sub(r"{.*?}", "1", route.path.replace("{side}", "left"))


def test_every_route_needs_a_login_and_every_change_but_a_read_an_admin(console):
    fill(console.site, 1)
    stranger = console.client()
    reader = console.person("rob", "reader")
    sender = console.program("sender")
    for method, path in [*routes(), ("GET", "/api/openapi.json")]:
        answer = stranger.request(method, path)
        if path.startswith(("/api/", "/dicom-web/")):
            assert answer.status_code == 401, path
        else:
            assert (answer.status_code, urlsplit(answer.headers["location"]).path) == (303, "/login"), path
        if method != "GET" and not path.endswith(("/read", "/logout", "/account")):
            assert reader.request(method, path).status_code == 403, path
        if not path.startswith(("/dicom-web/", "/api/openapi")):
            assert sender.request(method, path).status_code == 403, path
    assert console.client(authorization="Bearer mmga_wrong").get("/api/studies").status_code == 401
    assert reader.get("/access").status_code == 403


def test_the_first_link_works_once_and_no_secret_is_kept(console, time):
    stale = first_link(console)
    client = console.client()
    link = first_link(console)
    assert log_in(client, "").status_code == 401
    assert [use(client, stale).status_code, use(client, link, "short").status_code] == [403, 422]

    welcomed = use(client, link)

    assert "HttpOnly" in welcomed.headers["set-cookie"]
    assert client.get("/access").status_code == 200
    assert (use(console.client(), link).status_code, first_link(console)) == (403, None)
    token = console.program().headers["authorization"].split()[1]
    kept = b"".join(path.read_bytes() for path in console.site.settings.node.data_dir.glob("ledger*"))
    assert b"$argon2id$" in kept
    for secret in (PASSWORD, urlsplit(link).fragment, token, *client.cookies.values()):
        assert secret.encode() not in kept
    assert log_in(client, next="/studies/1").headers["location"] == "/studies/1"
    assert log_in(client, next="//elsewhere").headers["location"] == "/"


def test_links_and_sessions_expire_and_a_live_page_keeps_none_alive(console, time):
    link = first_link(console)
    busy = console.person()
    idle = console.person()
    answers = []
    for _ in range(15):
        time.now += 50 * 60
        answers.append((busy.get("/").status_code, idle.get("/", headers={"x-unattended": "1"}).status_code))
    assert answers == [(200, 200), *[(200, 303)] * 13, (303, 303)]
    time.now += 12 * 3600
    assert use(console.client(), link).status_code == 403


def test_a_new_password_a_removal_and_logging_out_end_sessions(console):
    use(console.client(), first_link(console))
    here = console.person("admin")
    there = console.person("admin")
    rob = console.person("rob", "reader")
    change = {"password": "another long one", "again": "another long one"}
    assert here.post("/account", data=change | {"old": "wrong"}).status_code == 401
    assert there.post("/access", data={"change": "remove user", "name": "rob"}).status_code == 303
    assert "only admin" in there.post("/access", data={"change": "role", "name": "admin"}).text
    assert here.post("/account", data=change | {"old": PASSWORD}).status_code == 303
    assert [client.get("/").status_code for client in (there, rob)] == [303, 303]
    assert [log_in(console.client(), word).status_code for word in (PASSWORD, change["password"])] == [401, 303]
    leaving = console.person("admin")
    assert [leaving.post("/logout").status_code, leaving.get("/api/studies").status_code] == [303, 401]


def test_a_new_link_or_token_outlasts_a_reload_but_is_shown_only_to_its_maker_and_not_for_long(console, time):
    admin = console.person()

    def shown(address, client=admin):
        return re.findall(r'id="secret">(.*?)<', client.get(address).text)

    link_page, token_page = (
        admin.post("/access", data={"change": change, "name": "rob"}).headers["location"]
        for change in ("add user", "add token")
    )
    (link,) = shown(link_page)
    (token,) = shown(token_page)
    assert (shown(link_page), shown(link_page, console.person()), shown("/access")) == ([link], [], [])
    check = {"code": urlsplit(link).fragment}
    assert console.client().post("/welcome/check", data=check).status_code == 204
    assert use(console.client(), link).status_code == 303
    assert (console.client().post("/welcome/check", data=check).status_code, shown(link_page)) == (403, [])
    time.now += 600
    assert shown(token_page) == []
    assert console.client(authorization=f"Bearer {token}").get("/api/studies").status_code == 200
    assert console.program().post("/access", data={"change": "add token", "name": "more"}).status_code == 403


@pytest.mark.parametrize("page", ["/studies/1", "/?q=O%27Brien&order=newest"])
def test_an_action_after_the_session_ended_leads_back_to_its_page_and_is_said_to_be_unsaved(console, page):
    fill(console.site, 1)
    use(console.client(), first_link(console))
    client = console.client(referer=f"http://127.0.0.1{page}")

    login = client.post("/studies/1/reanalyze", follow_redirects=True)

    assert "nothing was saved" in login.text
    back = log_in(client, **login.url.params).headers["location"]
    assert back.startswith(page)
    assert "was not saved" in client.get(back).text
    assert "unsaved" not in console.client().post("/logout").headers["location"]


def test_guessing_is_throttled_and_locks_nobody_out_for_good(console, time):
    client = console.client()
    use(client, first_link(console))
    assert [log_in(client, "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert log_in(client).status_code == 429
    assert log_in(console.client("127.0.0.2")).status_code == 303
    time.now += WINDOW_S
    assert log_in(client).status_code == 303
    log_in(client, name="my password")
    assert console.events()[-1][1:] == ("login failed", "unknown user, from 127.0.0.1")


def test_guesses_from_many_addresses_spare_the_users_own():
    throttle = Throttle(lambda: 0)
    throttle.forgive("desk", "ada")
    assert [throttle.wait_s(f"place {n}", "ada") for n in range(31)] == [0] * 30 + [WINDOW_S]
    assert throttle.wait_s("desk", "ada") == 0
    assert [throttle.wait_s("one", f"name {n}") for n in range(31)][-2:] == [0, WINDOW_S]


def test_a_change_needs_the_sessions_token_and_our_own_host(console):
    client = console.person()
    point = {"point": "C"}
    csrf = client.headers.pop("x-csrf-token")
    for refused in (
        client.post("/operating-point", data=point),
        client.put("/api/operating-point", json=point),
        client.post("/operating-point", data=point | {"csrf": console.person().headers["x-csrf-token"]}),
        client.post("/operating-point", data=point | {"csrf": csrf}, headers={"origin": "http://127.0.0.1:9"}),
        client.post("/login", headers={"origin": "null"}),
    ):
        assert refused.status_code == 403
    assert client.post("/login", data={"name": "x" * 20_000}).status_code == 413
    assert client.get("/", headers={"host": "other.invalid"}).status_code == 400
    assert client.get("/api/operating-point").json()["in_force"]["point"] == "A"
    applied = client.post("/operating-point", data=point | {"csrf": csrf})
    assert (applied.status_code, applied.headers["cache-control"]) == (303, "no-store")
    assert "default-src 'none'" in applied.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"host": "0.0.0.0"}, "needs TLS"),
        ({"host": "0.0.0.0", "certificate": "a", "private_key": "b"}, "url must give"),
        ({"certificate": "a"}, "go together"),
        ({"proxy": "*"}, "address of the proxy"),
        ({"proxy": "127.0.0.1", "url": "http://mmga.invalid"}, "should be as"),
        ({"prevalence": 5}, "0.05 for 5%"),
    ],
)
def test_unsafe_settings_are_refused(table, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(console=table)


def test_behind_a_proxy_only_the_proxy_is_served_and_believed(tmp_path):
    table = {"host": "0.0.0.0", "proxy": "127.0.0.7", "url": "https://MMGA.invalid/"}
    with open_console(Settings(node={"data_dir": tmp_path / "data"}, console=table)) as console:
        link = first_link(console)
        headers = {"x-forwarded-for": "127.0.0.8, 127.0.0.9", "origin": table["url"][:-1].lower()}
        assert link.startswith("https://mmga.invalid/welcome?user=admin#")
        assert use(console.client(**headers), link).status_code == 403
        assert (
            "Secure" in use(console.client("127.0.0.7", "http://mmga.invalid", **headers), link).headers["set-cookie"]
        )
        assert console.events()[-1][1:] == ("logged in", "from 127.0.0.9")


def test_the_command_line_manages_users_and_tokens(console, mmga, tmp_path, time):
    write_config(tmp_path, port=0)
    time.now = 0
    assert use(console.client(), mmga("user", "add", "Ada", "--role", "admin").stdout.strip()).status_code == 303
    assert first_link(console) is None
    assert use(console.client(), mmga("user", "link", "ada").stdout.strip(), "a forgotten one").status_code == 303
    assert log_in(console.client(), "a forgotten one", "ada").status_code == 303
    assert mmga("user", "remove", "ada").stderr == "mmga: ada is the only admin: add another first\n"
    assert mmga("user", "list").stdout == "ada  admin\n"
    program = console.client(authorization=f"Bearer {mmga('token', 'add', 'ris').stdout.strip()}")
    assert (program.get("/api/studies").status_code, mmga("token", "list").stdout[:11]) == (200, "ris  reader")
    assert mmga("token", "remove", "ris").returncode == 0
    assert program.get("/api/studies").status_code == 401


@pytest.mark.parametrize("command", ["user", "token"])
def test_the_commands_load_no_dicom_library(tmp_path, command):
    write_config(tmp_path, port=0)
    settings = load_settings(tmp_path / "mmga.toml")
    DataFolder(settings.node.data_dir).prepare()
    with ledger_of(settings):
        words = [sys.executable, "-X", "importtime", MMGA, command, "add", "someone"]
        run = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert imported & {"numpy", "pydicom", "sqlalchemy"} == {"sqlalchemy"}
