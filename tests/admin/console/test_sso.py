"""Single sign-on, against Glewlwyd on loopback."""

from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

import pytest
from pydantic import ValidationError

from mmga.admin.console.access import accounts
from mmga.common.errors import MmgaError
from mmga.common.roles import Role
from mmga.conf.settings import Settings
from mmga.conf.sso import SingleSignOn
from support.console import PASSWORD, open_console
from support.glewlwyd import CLIENT, Glewlwyd
from support.peers import free_port

USER_ROLES = [role for role in Role if role is not Role.SENDER]
SSO = {"issuer": "https://login.example", "client_id": "mmga", "client_secret": "hush", "roles": {"reader": "all"}}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    provider = Glewlwyd(tmp_path_factory.mktemp("provider"))
    try:
        provider.start("http://127.0.0.1:8080/login/sso/callback")
        yield provider
    finally:
        provider.stop()


@pytest.fixture
def console_with(tmp_path, provider):
    """Opens a console whose settings differ from the right ones by the keywords."""
    right = CLIENT | {"issuer": f"{provider.api}/token", "roles": {role: [f"{role}s"] for role in USER_ROLES}}

    @contextmanager
    def console_with(**change):
        with open_console(Settings(node={"data_dir": tmp_path / "data"}, sso=right | change)) as console:
            console.provider = provider
            with console.site.writing.begin() as tx:
                accounts.first_link(tx, console.site.settings.console)
                accounts.set_password(tx, accounts.get_user(tx, "admin"), accounts.hash_password(PASSWORD))
            yield console

    return console_with


@pytest.fixture
def console(console_with):
    with console_with() as console:
        yield console


def at_provider(console, browser, subject="u1", name="Jane.Doe", groups=("readers",), back="/"):
    """Log in there, and return the address to which it sends the browser back."""
    there = browser.get("/login/sso", params={"next": back}).headers["location"]
    return console.provider.log_in(there, subject, name=name, groups=groups)


def sign_on(console, **person):
    browser = console.client()
    return browser, browser.get(at_provider(console, browser, **person))


def roles(console):
    with console.site.reading.begin() as tx:
        return {user.name: user.role for user in accounts.users(tx)}


def local_login(console, name="admin"):
    return console.client().post("/login", data={"name": name, "password": PASSWORD}).status_code


@pytest.mark.parametrize("role", USER_ROLES)
def test_the_groups_give_the_strongest_of_their_roles(console, role):
    assert 'href="/login/sso?next=/health"' in console.client().get("/login?next=/health").text
    browser, answer = sign_on(console, groups=["canteen", "readers", f"{role}s"], back="/?verdict=flagged")
    assert (answer.status_code, answer.headers["location"]) == (303, "/?verdict=flagged")
    assert roles(console)["jane.doe"] is role
    assert browser.get("/access").status_code == (200 if role is Role.ADMIN else 403)
    assert 'type="password"' not in browser.get("/account").text
    assert console.events()[-1][:2] == ("console jane.doe", "logged in")


def test_each_login_takes_the_role_anew_and_with_no_group_all_sessions_end(console):
    first, _ = sign_on(console, groups=["admins"])
    sign_on(console, name="jane.married")
    assert roles(console) == {"admin": "admin", "jane.doe": "reader"}
    assert [first.get(path).status_code for path in ("/account", "/access")] == [200, 403]

    last, refused = sign_on(console, groups=["canteen"])

    assert (refused.status_code, "none of your groups" in refused.text.lower()) == (403, True)
    assert [browser.get("/account").status_code for browser in (first, last)] == [303, 303]
    assert console.events()[-1][1] == "login failed"


def test_a_name_never_opens_the_account_of_someone_else(console):
    sign_on(console)
    for name in ("Admin", "jane.doe", "<b>"):
        browser, refused = sign_on(console, subject="u2", name=name, groups=["admins"])
        assert (refused.status_code, browser.get("/account").status_code) == (403, 303)
    assert roles(console) == {"admin": "admin", "jane.doe": "reader"}


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(console):
    browser = console.client()
    answer = at_provider(console, browser, back="https://elsewhere.example/")
    cookies = dict(browser.cookies)
    other = console.client()
    assert other.get(answer).status_code == 400
    asked = parse_qs(urlsplit(other.get("/login/sso").headers["location"]).query)
    assert (other.get(answer).status_code, asked["code_challenge_method"]) == (400, ["S256"])
    assert browser.get(answer).headers["location"] == "/"
    again = console.client()
    again.cookies.update(cookies)
    assert again.get(answer).status_code == 502

    code = parse_qs(urlsplit(at_provider(console, browser)).query)["code"]
    assert other.get("/login/sso/callback", params={"state": asked["state"], "code": code}).status_code == 502
    assert [each.get("/account").status_code for each in (other, again)] == [303, 303]


def test_the_local_admin_stays_and_a_user_of_the_provider_gets_no_password(console):
    sign_on(console, groups=["admins"])
    with console.site.writing.begin() as tx:
        with pytest.raises(MmgaError, match="only local admin"):
            accounts.remove_user(tx, "admin", actor="test")
        with pytest.raises(MmgaError, match="single sign-on"):
            accounts.new_link(tx, accounts.get_user(tx, "jane.doe"), console.site.settings.console, actor="test")
        with pytest.raises(MmgaError, match="single sign-on"):
            accounts.set_role(tx, "jane.doe", Role.READER, actor="test")
    assert (local_login(console), local_login(console, "jane.doe")) == (303, 401)


def test_claims_that_the_id_token_lacks_come_from_userinfo(console_with, provider):
    with console_with(issuer=f"{provider.api}/userinfo") as console:
        sign_on(console)
        assert roles(console)["jane.doe"] is Role.READER


def test_a_fault_is_named_and_the_local_admin_still_gets_in(console_with, provider):
    with console_with(issuer=f"http://127.0.0.1:{free_port()}") as console:
        assert "down or out of reach" in console.client().get("/login/sso").text
        assert local_login(console) == 303
    with console_with(issuer=f"{provider.api}/other") as console:
        assert "sso.issuer" in console.client().get("/login/sso").text
    with console_with(client_secret="wrong") as console:
        assert "sso.client_secret" in sign_on(console)[1].text
    with console_with(name_claim="upn") as console:
        assert "sso.name_claim" in sign_on(console)[1].text


def test_without_the_settings_there_is_no_single_sign_on(tmp_path):
    with open_console(Settings(node={"data_dir": tmp_path / "data"})) as console:
        assert console.client().get("/login/sso").status_code == 404
        assert "/login/sso" not in console.client().get("/login").text


@pytest.mark.parametrize(
    "change",
    [{"issuer": "http://login.example"}, {"roles": {}}, {"roles": {"sender": "all"}}, {"roles": {"boss": "all"}}],
)
def test_unsafe_or_useless_settings_are_refused(change):
    assert SingleSignOn(**SSO).role_for(["all"]) is Role.READER
    with pytest.raises(ValidationError, match="should"):
        SingleSignOn(**SSO | change)
