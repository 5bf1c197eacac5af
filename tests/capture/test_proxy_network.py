"""The proxy reaches a server as the program alone would."""

import datetime
import ipaddress
import json
import ssl
import urllib.request

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sfa_logging._capture.proxy import network
from tests.support.any_server import any_server
from tests.support.clients import by_proxy
from tests.support.llm_server import Reply
from tests.support.networks import forward_proxy

BODY = json.dumps({"model": "local", "messages": []}).encode()
THEIRS = "http://proxy.example:3128"


@pytest.mark.parametrize(
    ("no_proxy", "origin", "is_direct"),
    [
        ("10.0.0.0/8", "https://10.1.2.3", True),
        ("10.0.0.0/8", "https://11.1.2.3", False),
        ("10.0.0.0/8", "https://llm.example", False),
        ("fd00::/8", "https://[fd00::1]:8443", True),
        ("[fd00::1]:8443", "https://[fd00::1]:8443", True),
        ("*.corp.example", "https://llm.corp.example", True),
        ("*.corp.example", "https://notcorp.example", False),
        ("a.example LLM.example", "https://llm.example", True),
        ("llm.example:443", "https://llm.example", True),
        ("llm.example:8443", "https://llm.example", False),
        ("a.example,*", "https://llm.example", True),
        ("[broken,.,:x", "https://llm.example", False),
        ("", "http://localhost:11434", True),
        ("", "http://[::1]:11434", True),
        ("", "http://0.0.0.0:11434", True),
        ("", "http://gpu.example:11434", False),
    ],
)
def test_which_servers_are_reached_directly(monkeypatch, no_proxy, origin, is_direct):
    monkeypatch.setenv("all_proxy", THEIRS)
    monkeypatch.setenv("no_proxy", no_proxy)
    assert network.users_proxy(origin) == (None if is_direct else THEIRS)


def test_a_local_model_is_not_sent_through_the_users_proxy(server, monkeypatch):
    with forward_proxy() as theirs:
        monkeypatch.setenv("HTTP_PROXY", theirs.url)
        status, _ = by_proxy("POST", f"{server.url}/v1/chat/completions", BODY, {})
    assert (status, theirs.heads) == (200, [])


def test_python_children_still_find_the_systems_proxy(monkeypatch):
    def as_on_macos():
        return urllib.request.getproxies_environment() or {"https": THEIRS}

    monkeypatch.setattr(urllib.request, "getproxies", as_on_macos)
    for name, value in network.variables_to_reach("127.0.0.1").items():
        monkeypatch.setenv(name, value)
    assert as_on_macos() == {"https": THEIRS, "no": "127.0.0.1"}


def sloppy_certificates():
    """Return an authority that lacks the usual extensions, and a server's key and certificate."""
    key = ec.generate_private_key(ec.SECP256R1())
    today = datetime.datetime.now(datetime.timezone.utc)

    def signed(name, extension):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=Company"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=today - datetime.timedelta(1),
            not_valid_after=today + datetime.timedelta(1),
        )
        certificate = builder.add_extension(extension, False).sign(key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM)

    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return signed("Company", x509.BasicConstraints(True, None)), private + signed("Model", address)


def test_a_companys_authority_need_not_pass_the_strict_checks(every_python, tmp_path):
    authority, servers = tmp_path / "authority.pem", tmp_path / "server.pem"
    for path, content in zip((authority, servers), sloppy_certificates(), strict=True):
        path.write_bytes(content)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(servers)
    code = """
        import ssl, sys, urllib.request
        from sfa_logging._capture.proxy.network import tls_context
        strict = tls_context()
        strict.verify_flags |= ssl.VERIFY_X509_STRICT
        for context in (tls_context(), strict):
            print(urllib.request.urlopen(sys.argv[1], context=context).status, flush=True)
    """
    with any_server(context) as secure:
        done = every_python.run(code, secure.url, set_up="", env={"NODE_EXTRA_CA_CERTS": authority})
    assert (done.stdout, "CERTIFICATE_VERIFY_FAILED" in done.stderr) == ("200\n", True)


def test_headers_that_connection_names_are_not_forwarded(server):
    server.script(Reply("Hi"))
    headers = {"Connection": "keep-alive, X-Hop", "X-Hop": "1", "X-Kept": "1"}
    by_proxy("POST", f"{server.url}/v1/chat/completions", BODY, headers)
    received = server.requests[0].headers
    assert ("x-hop" in received, "x-kept" in received) == (False, True)
