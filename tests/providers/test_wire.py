"""How URLs, headers and bodies travel."""

import gzip
import zlib
from base64 import b64encode

import pytest

from kernel_ext.providers.http import wire
from tests.providers.servers import Raw, RawServer
from tests.providers.streams import HELLO

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("url", "place", "target"),
    [
        ("https://LLM.test:443", "llm.test", "/"),
        ("http://llm.test:443/v1?api-version=1#top", "llm.test:443", "/v1?api-version=1"),
        ("http://[::1]:8000/v1", "[::1]:8000", "/v1"),
        ("https://faß.test/größe", "xn--fa-hia.test", "/gr%C3%B6%C3%9Fe"),
        ("https://llm.test/a%2Fb@1:go?alt=sse", "llm.test", "/a%2Fb@1:go?alt=sse"),
    ],
)
def test_a_url_is_sent_in_ascii(url, place, target):
    parsed = wire.parse(url)
    assert (parsed.place, parsed.target) == (place, target)


async def test_a_host_name_with_no_ascii_form_is_blamed_on_the_base_url(rig):
    rig.define("a", "http://☃.test")
    assert "base URL is not valid" in (await rig.failure()).message


def test_repeated_headers_are_joined():
    headers = [(b"Via", b"a"), (b"VIA", b"b"), (b"Server", b"\xff")]
    assert wire.by_name(headers) == {"via": "a, b", "server": "\ufffd"}


async def test_a_request_names_its_host_unless_the_user_does(rig, raw):
    server = raw("a", HELLO)
    await rig.ask()
    rig.define("a", server.url, headers={"Host": "inner.test"})
    await rig.ask()
    hosts = [seen.headers["host"] for seen in server.requests]
    assert hosts == [f"127.0.0.1:{server.port}", "inner.test"]


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_a_compressed_answer_is_read(rig, raw, coding, pack):
    packed = pack(HELLO)
    raw("a", Raw([packed[:5], packed[5:]], headers={"Content-Encoding": coding}))
    assert (await rig.ask()).text == "Hello"


async def test_an_answer_that_only_claims_to_be_compressed_is_a_fault(rig, raw):
    raw("a", Raw(HELLO, headers={"Content-Encoding": "gzip"}))
    assert "broke off" in (await rig.failure()).message


async def test_a_proxy_gets_its_password_unescaped(rig, raw, closing):
    raw("a", HELLO)
    proxy = closing(RawServer(HELLO))
    rig.variables["HTTP_PROXY"] = proxy.url.replace("//", "//me:p%40ss@")
    await rig.ask()
    login = b64encode(b"me:p@ss").decode()
    assert proxy.requests[0].headers["proxy-authorization"] == f"Basic {login}"


@pytest.mark.parametrize("proxy", ["ftp://127.0.0.1:{port}", "http://127.0.0.1:port"])
async def test_a_proxy_that_is_no_url_is_named(rig, raw, proxy):
    rig.variables["HTTP_PROXY"] = proxy.format(port=raw("a", HELLO).port)
    assert "is not a URL like" in (await rig.failure()).message
