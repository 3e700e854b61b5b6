import pytest

from tfclient._transport.address import Address
from tfclient.errors import InvalidArgument


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("host:2222", "host:2222"),
        ("  Host.Example:2222\r\n", "host.example:2222"),
        ("host : 2222", "host:2222"),
        ("grpc://127.0.0.1:1", "127.0.0.1:1"),
        ("GRPC://host:2222/", "host:2222"),
        ("[::1]:2222", "[::1]:2222"),
        ("grpc://[::1]:2222", "[::1]:2222"),
        ("bücher.example:1", "xn--bcher-kva.example:1"),
    ],
)
def test_addresses_as_people_type_them(text, expected):
    assert str(Address.parse(text)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("host", "no port"),
        ("host:", "no port"),
        ("[::1]", "no port"),
        ("grpc://host/", "no port"),
        ("::1:2222", "IPv6"),
        ("host:99999", "out of range"),
        ("host:abc", "integer"),
        ("http://host:1", "scheme"),
        ("host:1/path", "host:port"),
        ("ho st:1", "host:port"),
        ("ho\nst:1", "host:port"),
        ("", "host:port"),
        (("host", 1), "string"),
    ],
)
def test_bad_addresses_name_the_cause(text, cause):
    with pytest.raises(InvalidArgument, match=cause):
        Address.parse(text)


def test_credentials_are_not_echoed():
    with pytest.raises(InvalidArgument, match="credentials") as caught:
        Address.parse("grpc://me:hunter2@host:1")
    assert "hunter2" not in str(caught.value)
