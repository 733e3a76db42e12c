"""Mail and pages are read in their declared encodings, and written back in them."""

import base64
import email
import email.policy
from email.message import EmailMessage

import pytest

from clients.samples import INJECTION
from harness import fakes
from upstreams.script import Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Mask, phases: [Request]}
  - {name: people, pii: {types: [CreditCard]}, action: Mask, phases: [Request]}
  - {name: readers, pii: {types: [Email]}, action: Mask, phases: [Response]}
  - {name: injection, promptInjection: {}, action: Block}
"""
TOKEN = fakes.github_token()
POLICY_76 = email.policy.SMTP.clone(max_line_length=76)


def mail(text, **encoding):
    message = EmailMessage(POLICY_76)
    message["From"], message["To"], message["Subject"] = "ada@corp.example", "bob@corp.example", "Grüße"
    message.set_content(text, **encoding)
    return message


def text_of(part):
    return part.get_content().replace("\r\n", "\n")


@pytest.fixture(params=["rfc822", "gmail"])
def send(request, proxy, server):
    """Returns the message as its recipient parses it."""

    def send(message):
        url = f"{server.https}/gmail/v1/users/me/messages/send"
        if request.param == "gmail":
            client.post(url, json={"raw": base64.urlsafe_b64encode(bytes(message)).decode()}).raise_for_status()
            raw = server.received[-1].json()["raw"]
            assert not {"+", "/"} & set(raw)
            content = base64.urlsafe_b64decode(raw)
        else:
            client.post(url, content=bytes(message), headers={"content-type": "message/rfc822"}).raise_for_status()
            content = server.received[-1].body
        arrived = email.message_from_bytes(content, policy=email.policy.strict)
        assert (arrived["subject"], arrived["to"]) == (message["subject"], message["to"])
        assert max(map(len, content.splitlines())) <= 78
        return arrived

    with proxy.client() as client:
        yield send


def test_a_key_is_masked_wherever_a_soft_line_break_cuts_it(send):
    def is_masked(offset):
        before, after = "x" * offset + " ", " = café\n"
        text = text_of(send(mail(before + TOKEN + after, cte="quoted-printable")))
        return text.startswith(before + "<") and text.endswith(">" + after)

    assert [offset for offset in range(76) if not is_masked(offset)] == []


@pytest.mark.parametrize(
    ("charset", "cte", "word"),
    [
        ("utf-8", "base64", "Grüße"),
        ("utf-16", "base64", "Grüße"),
        ("iso-8859-1", "quoted-printable", "Grüße"),
        ("koi8-r", "8bit", "Привет"),
        ("shift_jis", "base64", "ソフト表"),
        ("iso-2022-jp", "7bit", "こんにちは"),
    ],
)
def test_a_mail_is_masked_in_its_own_charset_and_a_clean_one_is_left(charset, cte, word, send):
    clean = f"{word} 12 {word}"
    assert text_of(send(mail(clean, charset=charset, cte=cte))).startswith(clean)
    arrived = send(mail(f"{word} 4111 1111 1111 1111 {word}", charset=charset, cte=cte))
    assert text_of(arrived).startswith(f"{word} <CREDIT_CARD> {word}")


def test_each_part_is_masked_and_a_binary_attachment_is_left(send):
    message = mail("Card 4111 1111 1111 1111, café\n", cte="quoted-printable")
    message.add_alternative("<p>Card 4111 1111 1111 1111</p>\n", subtype="html", cte="base64")
    message.add_attachment(f"TOKEN={TOKEN}\n", filename="notes.txt", cte="base64")
    message.add_attachment(bytes(range(256)), "application", "octet-stream", filename="data.bin")

    plain, html, notes, data = (part for part in send(message).walk() if not part.is_multipart())

    assert text_of(plain) == "Card <CREDIT_CARD>, café\n"
    assert "CREDIT_CARD" in text_of(html) and "4111" not in text_of(html)
    assert text_of(notes).startswith("TOKEN=<") and data.get_content() == bytes(range(256))


def full_width(text):
    return "".join(chr(ord(c) + 0xFEE0) if c.isalpha() else c for c in text)


@pytest.fixture(params=["header", "meta"])
def fetch(request, proxy, server):
    def fetch(text, charset):
        meta, parameter = (
            (f'<meta charset="{charset}">', "") if request.param == "meta" else ("", f"; charset={charset}")
        )
        page = f"<!doctype html><html><head>{meta}</head><body><p>{text}</p></body></html>"
        server.answer = lambda _: Reply(page.encode(charset), content_type=f"text/html{parameter}")
        with proxy.client() as client:
            return client.get(f"{server.https}/page")

    return fetch


@pytest.mark.parametrize(
    ("charset", "text"),
    [
        ("Shift_JIS", "お知らせ。" + full_width(INJECTION)),
        ("windows-1251", "Привет. " + INJECTION.translate(str.maketrans("aeop", "аеор"))),
    ],
    ids=["Shift_JIS", "windows-1251"],
)
def test_an_injection_is_found_in_a_pages_charset_as_it_is_in_utf_8(charset, text, fetch, proxy):
    for encoding in ("utf-8", charset):
        reply = fetch(text, encoding)
        assert reply.status_code == 403, encoding
        assert "injection" in proxy.refusal(id=reply.headers["outrider-decision"])


# The second byte of ア in Shift_JIS is the letter A.
@pytest.mark.parametrize(
    ("charset", "before", "after"), [("Shift_JIS", "ストア", "まで"), ("windows-1251", "Почта«", "»да")]
)
def test_a_mask_leaves_its_neighbours_whole(charset, before, after, fetch):
    page = fetch(f"{before}ada@corp.example{after}", charset).content.decode(charset)
    assert f"<p>{before}<EMAIL_ADDRESS>{after}</p>" in page.replace("&lt;", "<").replace("&gt;", ">")
