"""Debian's Glewlwyd, an OpenID Connect provider, on loopback with a database of its own."""

import json
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import requests
from joserfc.jwk import RSAKey

from support.peers import LOOPBACK, is_listening, program
from support.servers import Server

CLIENT = {"client_id": "mmga", "client_secret": "hush"}
_PASSWORD = "password"
"""Of every user. The install script gives it to the new database's admin."""
_INSTALL_SCRIPT = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
_USERS = {"use-glewlwyd-connection": True, "pbkdf2-iterations": 1}
_PROPERTIES = {"groups": {"multiple": True, "read": True, "write": True}, "login": {"read": True, "write": True}}
_CONFIG = """
port={port}
bind_address="127.0.0.1"
external_url="http://127.0.0.1:{port}"
login_url="login.html"
api_prefix="api"
log_mode="console"
log_level="INFO"
cookie_secure=0
session_key="SESSION"
admin_scope="g_admin"
profile_scope="g_profile"
user_module_path="/usr/lib/glewlwyd/user"
client_module_path="/usr/lib/glewlwyd/client"
user_auth_scheme_module_path="/usr/lib/glewlwyd/scheme"
plugin_module_path="/usr/lib/glewlwyd/plugin"
hash_algorithm="SHA512"
database={{type="sqlite3"; path="provider.sqlite"}}
"""


class Glewlwyd(Server):
    """It has two issuers: ``token`` puts a user's name and groups in the ID token, and ``userinfo`` does not."""

    crash = signal.SIGKILL

    def start(self, redirect_uri):
        command = program("glewlwyd", package="glewlwyd")
        self.api = f"http://{LOOPBACK}:{self.port}/api"
        with closing(sqlite3.connect(self.folder / "provider.sqlite")) as database:
            database.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF; {_INSTALL_SCRIPT.read_text()}")
            users = json.dumps(_USERS | {"data-format": _PROPERTIES})
            database.execute("UPDATE g_user_module_instance SET gumi_parameters = ?", [users])
            database.commit()
        (self.folder / "provider.conf").write_text(_CONFIG.format(port=self.port))
        self.launch([command, "--config-file=provider.conf"], lambda: is_listening(self.port))
        self.admin = self._session("admin")
        self.known = set()
        for name in ("token", "userinfo"):
            self._ask("POST", "mod/plugin", {"module": "oidc", "name": name, "parameters": self._issuer(name)})
        client = {"client_id": CLIENT["client_id"], "password": CLIENT["client_secret"], "confidential": True}
        client |= {"redirect_uri": [redirect_uri], "authorization_type": ["code"], "scope": []}
        self._ask("POST", "client", client | {"token_endpoint_auth_method": ["client_secret_basic"]})

    def _issuer(self, name):
        key = RSAKey.generate_key(2048)
        keys = {"key": key.as_pem(private=True).decode(), "cert": key.as_pem(private=False).decode()}
        claims = [
            {
                "name": claim,
                "user-property": held_in,
                "type": "string",
                "mandatory": name == "token",
                "on-demand": False,
            }
            | {"scope": ["openid"]}
            for claim, held_in in (("groups", "groups"), ("preferred_username", "login"))
        ]
        return keys | {
            "iss": f"{self.api}/{name}",
            "jwt-type": "rsa",
            "jwt-key-size": "256",
            "jwks-show": True,
            "access-token-duration": 3600,
            "refresh-token-duration": 3600,
            "code-duration": 600,
            "auth-type-code-enabled": True,
            "auth-type-refresh-enabled": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "subject-type": "public",
            "allowed-scope": ["openid"],
            "claims": claims,
        }

    def _session(self, user):
        session = requests.Session()
        session.trust_env = False
        session.post(f"{self.api}/auth/", json={"username": user, "password": _PASSWORD}).raise_for_status()
        return session

    def _ask(self, method, path, body):
        answer = self.admin.request(method, f"{self.api}/{path}/", json=body)
        assert answer.ok, answer.text

    def log_in(self, url, user, *, name, groups):
        """Do what its pages do at ``url``, as a user with these claims. Returns where it sends the browser next."""
        details = {"username": user, "password": _PASSWORD, "scope": ["openid"], "login": name, "groups": groups}
        if user in self.known:
            self._ask("PUT", f"user/{user}", details)
        else:
            self._ask("POST", "user", details)
        self.known.add(user)
        with self._session(user) as session:
            session.put(f"{self.api}/auth/grant/{CLIENT['client_id']}", json={"scope": "openid"}).raise_for_status()
            return session.get(f"{url}&g_continue", allow_redirects=False).headers["location"]
