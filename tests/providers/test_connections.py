"""Keys, redirects, TLS, proxies, limits and the reuse of connections."""

import gc
import json
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
from itertools import chain, repeat

import anyio
import pytest
import trustme

from kernel_ext.testing import Fail
from tests.providers.servers import HANG_UP, Raw, RawServer
from tests.providers.streams import HELLO, STREAMS, delta, sse

pytestmark = pytest.mark.anyio


async def test_a_redirect_is_not_followed(rig, scripted):
    elsewhere = scripted("b", "Thanks for the key")
    scripted("a", Fail(307, headers={"Location": f"{elsewhere.url}/chat/completions"}))
    assert f"a redirect to {elsewhere.url}" in (await rig.failure(via="a")).message
    assert elsewhere.requests == []


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_an_error_that_echoes_secrets_shows_none(rig, raw, status):
    def echo(handler):
        said = json.dumps(
            {"error": f"{handler.headers['Authorization']} {handler.headers['X-Id']}"}
        )
        return Raw(said.encode(), status)

    server = raw("a", echo, header_env={"X-Id": "GATEWAY"})
    rig.variables["GATEWAY"] = "gateway-secret"
    failure = await rig.failure()
    assert server.requests[0].headers["x-id"] == "gateway-secret"
    assert "Bearer [key] [key]" in failure.message
    shown = repr([failure, vars(rig.heard), rig.selector.report(*rig.scene), rig.select().endpoint])
    assert "0123456789" not in shown
    assert "gateway-secret" not in shown


async def test_a_key_is_trimmed_and_one_that_is_no_header_is_not_sent(rig, scripted):
    server = scripted("a", "Hello")
    rig.variables["A_KEY"] = " padded-key\r\n"
    await rig.ask()
    rig.variables["A_KEY"] = "two\nlines"
    assert "A_KEY holds a character" in (await rig.failure()).message
    assert [seen.headers["authorization"] for seen in server.requests] == ["Bearer padded-key"]


async def test_a_provider_without_a_key_variable_gets_no_key(rig, scripted):
    server = scripted("a", "Hello", key_env=None)
    rig.variables["OPENAI_API_KEY"] = "sk-not-for-this-one"
    await rig.ask()
    assert "authorization" not in server.requests[0].headers


async def test_headers_and_extra_fields_are_laid_over_the_request(rig, scripted):
    extra = {"seed": 7, "tools": None, "stream_options": {"more": True}}
    server = scripted("a", "Hello", headers={"X-Team": "data"}, extra_body=extra)
    await rig.ask()
    seen = server.requests[0]
    assert (seen.headers["x-team"], seen.body["seed"], "tools" in seen.body) == ("data", 7, False)
    assert seen.body["stream_options"] == {"include_usage": True, "more": True}


@pytest.mark.parametrize(
    ("dialect", "ending", "path"),
    [
        ("openai-chat", "/v1/", "/v1/chat/completions"),
        ("openai-chat", "/v1/chat/completions", "/v1/chat/completions"),
        ("openai-chat", "/x?api-version=1", "/x/chat/completions?api-version=1"),
        ("openai-responses", "/v1", "/v1/responses"),
        *(("anthropic", ending, "/v1/messages") for ending in ("", "/", "/v1", "/v1/")),
        *(
            ("gemini", ending, "/v1beta/models/a-model:streamGenerateContent?alt=sse")
            for ending in ("", "/v1beta/")
        ),
    ],
)
async def test_a_base_url_works_in_its_usual_spellings(rig, raw, dialect, ending, path):
    server = raw("a", STREAMS[dialect], dialect=dialect)
    rig.definitions["a"]["base_url"] += ending
    await rig.ask()
    assert server.requests[0].path == path


@pytest.mark.parametrize(("given", "likely"), [("", "/v1"), ("/v1", "")])
async def test_a_wrong_base_url_shows_the_url_tried_and_the_likely_fix(rig, raw, given, likely):
    server = raw("a", Raw(b"404 page not found", 404))
    rig.definitions["a"]["base_url"] += given
    assert (await rig.failure()).message.endswith(
        f"The URL tried was {server.url}{given}/chat/completions. "
        f"Should the base URL be {server.url}{likely}?"
    )


async def test_a_web_page_is_no_answer(rig, raw):
    raw("a", Raw(b"<html>Sign in</html>", headers={"Content-Type": "text/html"}))
    assert "answered with a web page" in (await rig.failure()).message


@pytest.fixture
def authority(rig):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(rig.folder / "ca.pem")
    return authority


@pytest.fixture
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    return context


@pytest.mark.parametrize("fix", ["SSL_CERT_FILE", "ca_bundle"])
async def test_a_private_ca_is_named_in_the_error_and_either_setting_mends_it(rig, raw, tls, fix):
    raw("a", HELLO, tls=tls)
    assert fix in (await rig.failure()).message
    assert rig.heard.trail == [("a", "endpoint")]
    (rig.variables if fix.isupper() else rig.definitions["a"])[fix] = "ca.pem"
    assert (await rig.ask()).text == "Hello"


@pytest.mark.parametrize("option", ["ca_bundle", "client_cert"])
@pytest.mark.parametrize("file", ["missing.pem", "junk.pem"])
async def test_a_bad_certificate_file_names_its_setting(rig, raw, tls, option, file):
    (rig.folder / "junk.pem").write_text("junk")
    raw("a", HELLO, tls=tls, **{option: file})
    assert option in (await rig.failure()).message


async def test_a_client_certificate_is_presented(rig, raw, tls, authority):
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    server = raw("a", HELLO, tls=tls, ca_bundle="ca.pem")
    await rig.failure()
    assert server.requests == []
    authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(rig.folder / "me.pem")
    rig.definitions["a"]["client_cert"] = "me.pem"
    assert (await rig.ask()).text == "Hello"


async def test_a_renewed_certificate_is_loaded_and_the_old_one_let_go(rig, raw, tls):
    async def contexts_after_renewal(time):
        os.utime(rig.folder / "ca.pem", (time, time))
        await rig.ask()
        await rig.pool.stop()  # an idle connection holds its context for a while
        gc.collect()
        return sum(type(each) is ssl.SSLContext for each in gc.get_objects())

    raw("a", HELLO, tls=tls, ca_bundle="ca.pem")
    first, *later = [await contexts_after_renewal(time) for time in range(4)]
    assert max(later) <= first
    trustme.CA().cert_pem.write_to_path(rig.folder / "ca.pem")
    assert "is not trusted" in (await rig.failure()).message


async def test_proxy_variables_are_those_of_each_turn(rig, raw, closing):
    server, proxy = raw("a", HELLO), closing(RawServer(HELLO))
    rig.variables["HTTP_PROXY"] = proxy.url
    await rig.ask()
    assert [seen.path for seen in proxy.requests] == [f"{server.url}/chat/completions"]
    rig.variables["no_proxy"] = "example.org, 127.0.0.0/8"
    await rig.ask()
    assert (len(proxy.requests), len(server.requests)) == (1, 1)


async def test_a_tunnel_shows_the_proxy_no_key(rig, raw, tls, closing):
    server = raw("a", HELLO, tls=tls, ca_bundle="ca.pem")

    def tunnel(handler):
        with socket.create_connection(("127.0.0.1", server.port)) as onward:
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {onward: handler.connection, handler.connection: onward}
            while data := (source := select.select(other, [], [])[0][0]).recv(65536):
                other[source].sendall(data)
        return HANG_UP

    proxy = closing(RawServer(tunnel))
    rig.variables["HTTPS_PROXY"] = proxy.url.replace("//", "//me:proxy-password@")
    assert (await rig.ask()).text == "Hello"
    assert proxy.requests[0].headers.keys() & {"authorization", "proxy-authorization"} == {
        "proxy-authorization"
    }


async def test_a_dead_proxy_is_named_without_its_password(rig, raw, scripted):
    raw("a", HELLO)
    proxy = scripted("b")
    proxy.close()
    rig.variables["http_proxy"] = proxy.url.replace("//", "//me:proxy-password@")
    message = (await rig.failure()).message
    assert "through the proxy 127.0.0.1" in message
    assert "password" not in message


@pytest.mark.parametrize(
    ("url", "exempt", "proxied"),
    [
        ("http://llm.corp.test", "", True),
        ("http://llm.corp.test", ".corp.test", False),
        ("http://llm.notcorp.test", "corp.test", True),
        ("http://llm.test:81", "llm.test:81", False),
        ("http://llm.test", "*", False),
        ("http://localhost:81", "", False),
    ],
)
async def test_which_addresses_go_through_a_proxy(rig, url, exempt, proxied):
    rig.define("a", url)
    rig.variables |= {"ALL_PROXY": "proxy.test:3128", "NO_PROXY": exempt}
    assert rig.select().endpoint.route.proxy == ("http://proxy.test:3128" if proxied else "")


async def test_a_connection_is_used_again_and_a_stale_one_is_no_fault(rig, raw):
    server = raw("a", HELLO, HELLO, HANG_UP, HELLO)
    for connections in (1, 1, 2):
        await rig.ask()
        assert (rig.heard.trail, len(server.connections)) == ([("a", None)], connections)


async def test_a_new_connection_that_is_dropped_is_a_fault(rig, raw):
    server = raw("a", HANG_UP)
    assert "broke off" in (await rig.failure()).message
    assert len(server.requests) == 3


async def test_what_follows_the_end_marker_cannot_spoil_or_hold_up_an_answer(rig, raw):
    raw("a", Raw(HELLO, cut=True), Raw(chain([HELLO], repeat(b": more\n\n"))))
    for _ in range(2):
        await rig.ask()
        assert rig.heard.trail == [("a", None)]


async def test_a_hundred_and_more_streams_run_at_once(rig, scripted):
    together = threading.Barrier(110, timeout=60)
    scripted("a", lambda seen: str(together.wait()))
    texts = set()

    async def ask():
        texts.add((await rig.ask()).text)

    async with anyio.create_task_group() as tasks:
        for _ in range(110):
            tasks.start_soon(ask)
    assert len(texts) == 110


@pytest.mark.parametrize(
    ("piece", "status", "said"),
    [
        (b"x" * 4096, 200, "Providers.max_event_bytes"),
        (sse(delta(content="x" * 4096)), 200, "Providers.max_response_bytes"),
        (b"x" * 4096, 400, "HTTP 400"),
    ],
    ids=["line", "body", "error"],
)
async def test_an_endless_response_hits_a_limit(rig, raw, piece, status, said):
    raw("a", Raw(repeat(piece), status))
    rig.settings |= {"max_event_bytes": 50_000, "max_response_bytes": 500_000}
    message = (await rig.failure()).message
    assert said in message
    assert len(message) < 400


def test_nothing_heavy_is_imported_before_it_is_needed():
    code = "import sys, kernel_ext.providers.selection; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "httpx" in loaded
    assert not {"click", "rich", "genai_prices"} & set(loaded)
