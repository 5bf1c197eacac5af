"""Where a text or value has a structure, the structure says what is secret."""

import json

import pytest

from sfa_logging._llm.stream_secrets import drop_telling_logprobs
from sfa_logging._masking.streams import StreamMask
from sfa_logging._masking.text import mask
from sfa_logging._masking.values import clean

RED, PLAIN = "\x1b[01;31m\x1b[K", "\x1b[m\x1b[K"

# In each case, `§` stands for the secret.
OBJECTS = [
    {"db_password": {"sensitive": True, "value": "§"}},
    {"db_password": {"type": "string", "value": "§"}},
    {"connection": {"sensitive": True, "type": "string", "value": "§"}},
    {"value": "§", "name": "DB_PASSWORD"},
    {"name": "DB_PASSWORD", "type": "plain", "value": "§"},
    {"Name": "/prod/db", "Type": "SecureString", "Value": "§"},
    {"kty": "oct", "kid": "first", "k": "§"},
    {"selector": "#password", "text": "§"},
    {"apiVersion": "v1", "data": {"relay": "§"}, "kind": "Secret", "metadata": {"name": "mail"}},
]
TEXTS = [
    "user,password,role\nann,§,admin\nbob,§,guest\n",
    '\ufeff"name","password"\r\n"Smith, Ann","§"\r\n',
    "user;Password\nann;§",
    "host\tuser\tpasswd\ndb\tann\t§\n",
    "     1\tuser,password\n     2\tann,§\n",
    "| User | Password |\n|---|---|\n| ann | § |\n| bob | § |\n\n| ann | tulips |",
    " user | password\n------+---------\n ann  | §\n(1 row)",
    "+----------+------+\n| password | user |\n+----------+------+\n| § | ann |\n+------+",
    "┃ User ┃ Password ┃\n┡━━━━━━╇━━━━━━━━━━┩\n│ ann  │ §   │\n└──────┴──────────┘",
    "$ tool users\nUSER   PASSWORD   ROLE\nann    §     admin\n",
    "localhost:5432:*:ann:§\n*:*:shop:bob:§\n",
    "machine example.org login ann password §",
    "machine git\n  login ann\n  password §\n",
    "default login ann password §",
    "db_password:\n  sensitive: true\n  value: §\n",
    "apiVersion: v1\ndata:\n  relay: §\nkind: Secret\n---\nkind: ConfigMap\ndata:\n  a: tulips\n",
    "create user ann identified by '§';",
]


@pytest.mark.parametrize("value", OBJECTS, ids=lambda value: next(iter(value)))
def test_an_object_as_a_value_and_as_text(value):
    spellings = [json.dumps(value), json.dumps(value, indent=2)]
    if "kind" not in value:
        spellings += [repr(value), json.dumps(json.dumps(value))]
    given = json.loads(json.dumps(value, ensure_ascii=False).replace("§", "tulips"))

    assert clean(given) == json.loads(json.dumps(value, ensure_ascii=False).replace("§", "***"))
    for spelling in spellings:
        template = spelling.replace("\\\\u00a7", "§").replace("\\u00a7", "§")
        assert mask(template.replace("§", "tulips")) == template.replace("§", "***")


@pytest.mark.parametrize("template", TEXTS, ids=range(len(TEXTS)))
def test_a_table_or_file_format(template):
    assert mask(template.replace("§", "tulips")) == template.replace("§", "***")


def test_a_table_in_a_tools_json_result():
    def result(secret):
        return json.dumps(
            {"stdout": f'user,password\r\nann,{secret}\r\n"b, c",{secret}', "code": 0}
        )

    assert mask(result("tulips")) == result("***")


def test_a_table_as_a_value():
    rows = [["ann", "tulips"], ["bob", None]]
    masked = [["ann", "***"], ["bob", None]]
    header = ["user", "password"]

    assert clean([header, *rows]) == [header, *masked]
    assert clean({"columns": header, "rows": rows}) == {"columns": header, "rows": masked}


def test_a_data_frame_is_aligned_to_the_right():
    frame = "    user     password\n0  alice  {}\n1    bob  {}"

    assert mask(frame.format("Tulip#20311", "  hunter2x9")) == frame.format("***", "  ***")


@pytest.mark.parametrize("size", [50, 5000])
def test_a_long_table_that_arrives_in_pieces(size):
    data = ("id,password\n" + "".join(f"{row},tulips{row}\n" for row in range(900))).encode()
    stream = StreamMask()

    parts = [stream.feed(data[start : start + size]) for start in range(0, len(data), size)]

    expected = "id,password\n" + "".join(f"{row},***\n" for row in range(900))
    assert (b"".join(parts) + stream.finish()).decode() == expected


@pytest.mark.parametrize(
    "hashed", ["$apr1$r31abcde$HqJZimcKQFAMYayBlzkrA/", "{SHA}VBPuJHI7uixaa6LQGWx4s+5GKNE="]
)
def test_htpasswd(hashed):
    assert hashed[-20:] not in mask(f"ann:{hashed}\n")


def test_only_a_line_with_a_secret_loses_its_colours():
    harmless = f"a.py:{RED}token{PLAIN} = read()\n"

    masked = mask(f"{harmless}.env:DB_{RED}PASS{PLAIN}WORD={RED}tulips{PLAIN}\n")

    assert masked == f"{harmless}.env:DB_PASSWORD=***\n"


@pytest.mark.parametrize("spell", [json.dumps, repr])
def test_escaped_colour_codes(spell):
    assert mask(spell(f"DB_{RED}PASSWORD{PLAIN}=tulips")) == spell("DB_PASSWORD=***")


def test_a_known_secret_that_colour_splits(monkeypatch):
    monkeypatch.setenv("COLOURED_TOKEN", "open-sesame-71")

    assert mask(f"got open-{RED}sesame{PLAIN}-71") == "got ***"


def test_secrets_around_long_base64():
    image = "QUJD" * 20_000

    assert mask(f"password=hunter2 {image} token=x7Kq2mZpW4") == f"password=*** {image} token=***"
    assert mask(f"private_key=x7Kq2mZp{image} end") == "private_key=*** end"


@pytest.mark.parametrize(
    "value",
    [
        "https://news.example/sk-hynix-posts-record-profit-in-q3-2025",
        "https://news.example/a8F3k2Qz/sk-Hynix-HBM4-Output-To-Double-20250314",
        "revision identified by 'ae1027a6acf'",
        'token: "USDC"',
        {"token": "USDC", "amount": 5},
        {"from_token": "USDC", "toToken": "wstETH", "token": "0x" + "a1" * 20},
        {"token": "unbelievable", "start_offset": 0},
        {"top_logprobs": [{"password": -0.1, " token": -2.5}]},
        {"region": {"sensitive": False, "value": "eu-west-1"}},
        "| Name | Type |\n|---|---|\n| password | string |\n| username | string |",
        "token,count\nparser,311\n",
        "call(\n    user, password,\n    host, timeout,\n)",
        "user,password_changed\nann,yesterday",
        "gcc -Wl,-rpath,$ORIGIN1 a.c && sed -s 's#a1#b2#g' && git tag -a Release#12",
        "pytest -k TestOAuth2ClientV2Flow",
        "the machine with password authentication",
        "app.py:1234:name:str:required",
        "auth       required   pam_unix.so\nsession    optional   pam_motd.so",
    ],
    ids=str,
)
def test_ordinary_things_stay(value):
    assert clean(value) == value


def test_geminis_log_probabilities_are_kept_when_there_is_no_secret():
    chosen = [{"token": "Unbelievable", "tokenId": 7, "logProbability": -0.1}, {"token": " 2031"}]
    candidate = {"logprobsResult": {"chosenCandidates": chosen}}

    drop_telling_logprobs({"candidates": [candidate]}, [], is_cut=False)

    assert candidate == {"logprobsResult": {"chosenCandidates": chosen}}
